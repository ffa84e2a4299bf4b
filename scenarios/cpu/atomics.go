package cpu

import (
	"net/http"
	"sync/atomic"

	"example.com/scenarios/kit"
)

// Requests must overlap to contend, even where an uncontended add takes a nanosecond.
const itemsPerRequest = 5_000_000

// meter has every request add to one counter, item by item.
var meter = kit.Scenario{Name: "atomics", Rule: "atomic-contention", Rate: 400, NeedsSource: true, Service: func(env kit.Env) http.Handler {
	var items atomic.Int64
	return http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		if env.Fixed {
			items.Add(itemsPerRequest)
			return
		}
		for range itemsPerRequest {
			items.Add(1) // culprit: atomics
		}
	})
}}

// shards gives each request a counter of its own, all in one cache line.
var shards = kit.Scenario{Name: "false-sharing", Rule: "atomic-contention", Rate: 400, NeedsSource: true, Service: func(env kit.Env) http.Handler {
	counters := new([8]int64)
	count := kit.Pick(env, countEach, countOnce)
	return http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { count(counters, kit.ID(r)%len(counters)) })
}}

func countEach(counters *[8]int64, shard int) {
	for range itemsPerRequest {
		atomic.AddInt64(&counters[shard], 1) // culprit: false-sharing
	}
}

func countOnce(counters *[8]int64, shard int) { atomic.AddInt64(&counters[shard], itemsPerRequest) }
