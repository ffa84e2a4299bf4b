package connections

import (
	"net/http"

	"example.com/scenarios/kit"
)

// health looks at a response's status and drops the rest.
var health = kit.Scenario{
	Name: "body-not-closed", Rule: "body-not-closed", Rate: 100, Shows: kit.InDump | kit.InProfile | kit.InSockets,
	Service: func(env kit.Env) http.Handler {
		client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 8}}
		return kit.Handle(func(*http.Request) ([]byte, error) {
			resp, err := client.Get(env.Upstream + "?size=100&delay=20ms") // culprit: body-not-closed
			if err != nil {
				return nil, err
			}
			if env.Fixed {
				err = drain(resp)
			}
			return []byte(resp.Status), err
		})
	},
}
