// Package remedies has the services whose fix is one of culprit's own packages.
package remedies

import (
	"encoding/json"
	"net/http"
	"runtime/metrics"

	"example.com/scenarios/kit"
)

// Scenarios returns the package's scenarios.
func Scenarios() []kit.Scenario { return []kit.Scenario{quotes, profiles, invoices} }

// Counters is what the services answer at /counters.
type Counters struct {
	Cycles, HeapObjects uint64
	Attempts            int64 // requests sent upstream
}

func withCounters(service http.Handler, attempts func() int64) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("/", service)
	mux.Handle("/counters", kit.Handle(func(*http.Request) ([]byte, error) {
		s := []metrics.Sample{{Name: "/gc/cycles/total:gc-cycles"}, {Name: "/gc/heap/objects:objects"}}
		metrics.Read(s)
		c := Counters{Cycles: s[0].Value.Uint64(), HeapObjects: s[1].Value.Uint64()}
		if attempts != nil {
			c.Attempts = attempts()
		}
		return json.Marshal(c)
	}))
	return mux
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
