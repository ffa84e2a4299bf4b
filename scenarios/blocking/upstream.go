package blocking

import (
	"net/http"
	"time"

	"example.com/scenarios/kit"
)

// recommendations waits for a sick upstream with no deadline.
var recommendations = kit.Scenario{Name: "slow-upstream", Rule: "upstream-wait", Rate: 150, Clients: 100, WarmUp: time.Second, Shows: inEither, Service: func(env kit.Env) http.Handler {
	client := newClient()
	client.Timeout = kit.Pick(env, 0, 20*time.Millisecond)
	return kit.Handle(func(*http.Request) ([]byte, error) {
		resp, err := client.Get(env.Upstream + "?delay=1m") // culprit: slow-upstream
		if err != nil {
			return nil, err
		}
		return nil, resp.Body.Close()
	})
}}
