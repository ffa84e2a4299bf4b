package cpu

import (
	"net/http"

	"example.com/scenarios/kit"
)

// payments opens a new TLS connection for each call.
var payments = kit.Scenario{Name: "tls", Rule: "tls-handshakes", Rate: 1000, Service: func(env kit.Env) http.Handler {
	client := &http.Client{Transport: &http.Transport{
		TLSClientConfig: kit.TLSConfig(), DisableKeepAlives: !env.Fixed, MaxIdleConnsPerHost: 8,
	}}
	return kit.Handle(func(*http.Request) ([]byte, error) {
		resp, err := client.Get(env.SecureUpstream) // culprit: tls
		if err != nil {
			return nil, err
		}
		return nil, resp.Body.Close()
	})
}}
