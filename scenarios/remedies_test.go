package scenarios

import (
	"encoding/json"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"

	"example.com/scenarios/kit"
	"example.com/scenarios/remedies"
)

// exercised is what a service did with a fixed number of requests. It has counts, and no times.
type exercised struct {
	remedies.Counters
	replies []string
}

func exercise(t *testing.T, name string, fixed bool, requests int) exercised {
	t.Helper()
	s, err := kit.Find(All(), name)
	if err != nil {
		t.Fatal(err)
	}
	r, err := kit.Start(scenarioProgram, s, fixed, t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	defer r.Stop()
	transport := &http.Transport{MaxIdleConnsPerHost: 8}
	defer transport.CloseIdleConnections()
	get := func(path string) []byte {
		body, err := kit.Get(t.Context(), transport, "http://"+r.Address+path)
		if err != nil {
			t.Error(err)
		}
		return body
	}

	e := exercised{replies: make([]string, requests)}
	var next atomic.Int64
	var wg sync.WaitGroup
	for range max(s.Clients/2, 1) {
		wg.Go(func() {
			for id := int(next.Add(1)) - 1; id < requests; id = int(next.Add(1)) - 1 {
				e.replies[id] = string(get(fmt.Sprint("/?id=", id)))
			}
		})
	}
	wg.Wait()
	if err := json.Unmarshal(get("/counters"), &e.Counters); err != nil {
		t.Fatal(err)
	}
	return e
}

func TestHedgeAvoidsStalls(t *testing.T) {
	const requests = 2000
	slow := func(e exercised) (n int) {
		for _, reply := range e.replies {
			n += min(len(reply), 1)
		}
		return n
	}
	faulty := slow(exercise(t, "stalling-replica", false, requests))
	// A machine that pauses makes calls late that no hedge can help, and those spend the budget too.
	for range 3 {
		fixed := exercise(t, "stalling-replica", true, requests)
		t.Logf("%d slow replies, and %d with hedging, for %d attempts", faulty, slow(fixed), fixed.Attempts)
		if fixed.Attempts > requests*105/100 {
			t.Fatal("hedging is over its budget")
		}
		if faulty == requests/50 && slow(fixed) <= faulty/2 {
			return
		}
	}
	t.Error("hedging did not halve the slow replies")
}

func TestCacheHidesEntriesFromTheCollector(t *testing.T) {
	faulty, fixed := exercise(t, "map-cache", false, 200), exercise(t, "map-cache", true, 200)
	t.Logf("%d heap objects, and %d with the cache", faulty.HeapObjects, fixed.HeapObjects)
	if fixed.HeapObjects*20 > faulty.HeapObjects {
		t.Error("the cache left too many objects on the heap")
	}
	for id, reply := range fixed.replies {
		if reply == "" || reply != faulty.replies[id] {
			t.Fatalf("request %d got %q, want %q", id, reply, faulty.replies[id])
		}
	}
}

func TestGCTuneSavesCycles(t *testing.T) {
	faulty, fixed := exercise(t, "untuned-gc", false, 1000), exercise(t, "untuned-gc", true, 1000)
	t.Logf("%d cycles, and %d with gctune", faulty.Cycles, fixed.Cycles)
	if fixed.Cycles == 0 || fixed.Cycles*20 > faulty.Cycles {
		t.Error("gctune must leave the collector on, and make it 20 times rarer")
	}
}
