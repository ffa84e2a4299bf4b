package cpu

import (
	"html/template"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"sync"

	"example.com/scenarios/kit"
)

const emailPattern = `^[a-z0-9._%+-]{1,64}@[a-z0-9.-]+\.[a-z]{2,8}$`

var email = regexp.MustCompile(emailPattern)

// validator compiles its pattern for each address.
var validator = kit.Scenario{Name: "regexp", Rule: "compile-per-call", Rate: 400, Service: func(env kit.Env) http.Handler {
	valid := kit.Pick(env, isEmail, email.MatchString)
	return kit.Handle(func(*http.Request) (reply []byte, _ error) {
		for i := range 50 {
			reply = strconv.AppendBool(reply, valid("customer"+strconv.Itoa(i)+"@example.com"))
		}
		return reply, nil
	})
}}

func isEmail(address string) bool {
	ok, _ := regexp.MatchString(emailPattern, address) // culprit: regexp
	return ok
}

// pages parses its template for each request.
var pages = kit.Scenario{Name: "template", Rule: "compile-per-call", Rate: 400, Service: func(env kit.Env) http.Handler {
	text := "<h1>{{.}}</h1>{{if not .}}" + strings.Repeat(`<p><a href="/{{.}}">{{. | printf "%s"}}</a></p>`, 300) + "{{end}}"
	parse := func() (*template.Template, error) {
		return template.New("page").Parse(text) // culprit: template
	}
	if env.Fixed {
		parse = sync.OnceValues(parse)
	}
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_ = template.Must(parse()).Execute(w, "Teapots") // culprit: template
	})
}}
