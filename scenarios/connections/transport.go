package connections

import (
	"net/http"

	"example.com/scenarios/kit"
)

// webhooks builds a Transport for each call.
var webhooks = kit.Scenario{
	Name: "transport-per-request", Rule: "transport-per-request", Rate: 100, Shows: kit.InDump | kit.InSockets,
	Service: func(env kit.Env) http.Handler {
		shared := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 8}}
		return kit.Handle(func(*http.Request) ([]byte, error) {
			client := shared
			if !env.Fixed {
				client = &http.Client{Transport: &http.Transport{}} // culprit: transport-per-request
			}
			resp, err := client.Get(env.Upstream + "?delay=20ms") // culprit: transport-per-request
			if err != nil {
				return nil, err
			}
			return nil, drain(resp)
		})
	},
}
