package remedies

import (
	"net/http"
	"strconv"

	"github.com/culprit-go/culprit/gctune"

	"example.com/scenarios/kit"
)

type line struct {
	text [200]byte
	next *line
}

func render(n int) (first *line) {
	for i := range n {
		first = &line{next: first} // culprit: untuned-gc
		first.text[0] = byte(i)
	}
	return first
}

// invoices may use 256 MiB, and collects its garbage every few.
var invoices = kit.Scenario{
	Name: "untuned-gc", Rule: "small-heap", Rate: 400, Busy: true,
	Setenv: []string{"GOGC=", "GOMEMLIMIT="}, FixedSetenv: []string{"GOGC=", "GOMEMLIMIT="},
	Service: func(env kit.Env) http.Handler {
		if env.Fixed {
			_, err := gctune.Start(gctune.Config{Limit: 256 << 20})
			check(err)
		}
		templates := render(10_000)
		return withCounters(kit.Handle(func(*http.Request) ([]byte, error) {
			total := int64(templates.text[0])
			for range 20 {
				total += int64(render(200).text[0])
			}
			return strconv.AppendInt(nil, total, 10), nil
		}), nil)
	},
}
