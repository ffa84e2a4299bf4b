package connections

import (
	"net/http"
	"sync"

	"example.com/scenarios/kit"
)

// search asks twenty shards at once through a client that keeps two idle connections.
var search = kit.Scenario{
	Name: "few-idle-connections", Rule: "connection-churn", Rate: 30, Clients: 1, Shows: kit.InSockets, Busy: true,
	Service: func(env kit.Env) http.Handler {
		const shards = 20
		client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: kit.Pick(env, http.DefaultMaxIdleConnsPerHost, shards)}}
		return http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
			var wg sync.WaitGroup
			for range shards {
				wg.Go(func() {
					resp, err := client.Get(env.Upstream + "?delay=10ms") // culprit: few-idle-connections
					if err == nil {
						_ = drain(resp)
					}
				})
			}
			wg.Wait()
		})
	},
}
