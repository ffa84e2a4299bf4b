package memory

import (
	"net/http"
	"strconv"

	"example.com/scenarios/kit"
)

// squeezed has a live heap that is almost as large as its memory limit.
var squeezed = kit.Scenario{
	Name: "gc-thrash", Rule: "gc-thrash", Rate: 200, Busy: true, BusyFixed: true, Shows: kit.InLog,
	Setenv: append([]string{"GOMEMLIMIT=84MiB"}, gctrace...), FixedSetenv: append([]string{"GOMEMLIMIT=256MiB"}, gctrace...),
	Service: func(kit.Env) http.Handler {
		tables := make([][]*int, 70)
		for i := range tables {
			tables[i] = make([]*int, 128<<10) // culprit: gc-thrash
		}
		pages := newRing[[]byte](4)
		return kit.Handle(func(*http.Request) ([]byte, error) {
			pages.add(make([]byte, 256<<10))
			return strconv.AppendInt(nil, int64(len(tables)), 10), nil
		})
	},
}
