package remedies

import (
	"net/http"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/culprit-go/culprit/cache"
	"github.com/culprit-go/culprit/gctune"

	"example.com/scenarios/kit"
)

const users = 1_000_000

type profile struct{ name, city *string }

// profiles caches a million users in a map of pointers, all of which the collector follows in every cycle.
var profiles = kit.Scenario{
	Name: "map-cache", Rule: "pointer-heap", Rate: 300, Busy: true, BusyFixed: true, WarmUp: 2 * time.Second,
	Service: func(env kit.Env) http.Handler {
		find := kit.Pick(env, inMap, inCache)()
		if env.Fixed {
			// What is left on the heap is tiny, and without a floor would be collected all the time.
			_, err := gctune.Start(gctune.Config{Limit: 256 << 20})
			check(err)
		}
		var page atomic.Pointer[[]byte]
		return withCounters(kit.Handle(func(r *http.Request) ([]byte, error) {
			page.Store(new(make([]byte, 1<<20)))
			return find(strconv.Itoa(kit.ID(r) % users)), nil
		}), nil)
	},
}

func inMap() func(id string) []byte {
	all := map[string]*profile{}
	for i := range users {
		id := strconv.Itoa(i)
		all[id] = &profile{name: new("user " + id), city: new(" of city " + id)} // culprit: map-cache
	}
	return func(id string) []byte { return []byte(*all[id].name + *all[id].city) }
}

func inCache() func(id string) []byte {
	all, err := cache.New(cache.Config{MaxBytes: 128 << 20})
	check(err)
	for i := range users {
		id := strconv.Itoa(i)
		check(all.Set(id, []byte("user "+id+" of city "+id)))
	}
	return func(id string) []byte {
		text, _ := all.Get(nil, id)
		return text
	}
}
