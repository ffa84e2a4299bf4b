package memory

import (
	"bytes"
	"net/http"
	"sync"
	"time"

	"example.com/scenarios/kit"
)

// renderer puts every buffer back in one pool, however large an export has made it.
var renderer = kit.Scenario{
	Name: "oversized-pool", Rule: "oversized-pool", Rate: 2000, Clients: 40, NeedsSource: true, WarmUp: time.Second,
	Service: func(env kit.Env) http.Handler {
		newBuffer := func() any { return new(bytes.Buffer) }
		buffers, exportBuffers := &sync.Pool{New: newBuffer}, &sync.Pool{New: newBuffer}
		page, export := make([]byte, 1<<10), make([]byte, 4<<20)
		return http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			content, pool := page, buffers
			if kit.ID(r)%37 == 0 {
				content, pool = export, kit.Pick(env, buffers, exportBuffers)
			}
			buf := pool.Get().(*bytes.Buffer)
			buf.Reset()
			buf.Write(content)                // culprit: oversized-pool
			time.Sleep(20 * time.Millisecond) // the client reads it
			pool.Put(buf)
		})
	},
}
