package remedies

import (
	"net/http"
	"sync/atomic"

	"github.com/culprit-go/culprit/hedge"

	"example.com/scenarios/kit"
)

// quotes waits out every stall of the replica that it happens to ask. Its reply is empty unless it did.
var quotes = kit.Scenario{Name: "stalling-replica", Rate: 300, Clients: 16, Service: func(env kit.Env) http.Handler {
	upstream := &replicas{base: &http.Transport{MaxIdleConnsPerHost: 32}}
	transport := kit.Pick[http.RoundTripper](env, upstream, hedge.Transport(upstream, hedge.Config{}))
	return withCounters(kit.Handle(func(r *http.Request) ([]byte, error) {
		return kit.Get(r.Context(), transport, env.Upstream+"/quote") // culprit: stalling-replica
	}), upstream.attempts.Load)
}}

// replicas answers in 2 ms, but stalls on one attempt in fifty, hedges included. A stalled answer has one byte.
type replicas struct {
	base     http.RoundTripper
	attempts atomic.Int64
}

func (r *replicas) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	req.URL.RawQuery = "delay=2ms"
	if r.attempts.Add(1)%50 == 0 {
		req.URL.RawQuery = "delay=500ms&size=1"
	}
	return r.base.RoundTrip(req)
}
