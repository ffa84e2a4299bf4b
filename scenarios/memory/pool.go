package memory

import (
	"bytes"
	"net/http"
	"sync"
	"time"

	"example.com/scenarios/kit"
)

// renderer puts every buffer back in its pool, however large an export has made it.
var renderer = kit.Scenario{
	Name: "oversized-pool", Rule: "oversized-pool", Rate: 2000, Clients: 40, NeedsSource: true, WarmUp: time.Second,
	Service: func(env kit.Env) http.Handler {
		pool := sync.Pool{New: func() any { return new(bytes.Buffer) }}
		page, export := make([]byte, 1<<10), make([]byte, 4<<20)
		return http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			content := page
			if kit.ID(r)%37 == 0 {
				content = export
			}
			buf := pool.Get().(*bytes.Buffer)
			buf.Reset()
			buf.Write(content)                // culprit: oversized-pool
			time.Sleep(20 * time.Millisecond) // the client reads it
			if !env.Fixed || buf.Cap() <= 64<<10 {
				pool.Put(buf)
			}
		})
	},
}
