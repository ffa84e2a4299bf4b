package remedies

import (
	"math/rand/v2"
	"net/http"
	"strconv"

	"github.com/culprit-go/culprit/gctune"

	"example.com/scenarios/kit"
)

type line struct {
	next *line
	text [1500]byte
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
	Name: "untuned-gc", Rule: "small-heap", Rate: 280, Busy: true,
	Setenv: []string{"GOGC=", "GOMEMLIMIT="}, FixedSetenv: []string{"GOGC=", "GOMEMLIMIT="},
	Service: func(env kit.Env) http.Handler {
		if env.Fixed {
			_, err := gctune.Start(gctune.Config{Limit: 256 << 20})
			check(err)
		}
		articles := make([]*string, 100_000)
		for i, place := range rand.Perm(len(articles)) {
			articles[place] = new(strconv.Itoa(i))
		}
		return withCounters(kit.Handle(func(r *http.Request) ([]byte, error) {
			total := int64(len(*articles[kit.ID(r)%len(articles)]))
			for range 20 {
				total += int64(render(35).text[0])
			}
			return strconv.AppendInt(nil, total, 10), nil
		}), nil)
	},
}
