// Package crash has the services that die.
package crash

import (
	"io"
	"net/http"
	"runtime/debug"
	"strconv"

	"example.com/scenarios/kit"
)

// Scenarios returns the package's scenarios.
func Scenarios() []kit.Scenario { return []kit.Scenario{notifier, visits, categories} }

const fatal = kit.InLog | kit.Dies

type customer struct{ email string }

// notifier uses the result of a lookup that failed, in a goroutine that nothing recovers.
var notifier = kit.Scenario{Name: "nil-pointer", Rule: "crash", Rate: 100, Shows: fatal, Service: func(env kit.Env) http.Handler {
	customers := map[int]*customer{1: {email: "first@example.com"}}
	return http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if c := customers[kit.ID(r)]; c != nil || !env.Fixed {
			go notify(c)
		}
	})
}}

func notify(c *customer) {
	_, _ = io.WriteString(io.Discard, c.email) // culprit: nil-pointer
}

// visits counts in a map that every request shares.
var visits = kit.Scenario{Name: "map-race", Rule: "crash", Rate: 200, Shows: fatal, Service: func(env kit.Env) http.Handler {
	shared := map[int]int{}
	return http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		counts := kit.Pick(env, shared, map[int]int{})
		for page := range kit.Pick(env, 4_000_000, 100) {
			counts[page%100]++ // culprit: map-race
		}
	})
}}

type category struct{ parent *category }

// categories follows parents through a cycle.
var categories = kit.Scenario{Name: "stack-overflow", Rule: "crash", Rate: 20, Clients: 1, Shows: fatal, Service: func(env kit.Env) http.Handler {
	debug.SetMaxStack(16 << 20)
	root := &category{}
	root.parent = kit.Pick(env, root, nil)
	return kit.Handle(func(*http.Request) ([]byte, error) { return strconv.AppendInt(nil, depth(root), 10), nil })
}}

func depth(c *category) int64 {
	if c == nil {
		return 0
	}
	return 1 + depth(c.parent) // culprit: stack-overflow
}
