package memory

import (
	"hash/crc32"
	"io"
	"net/http"
	"strings"
	"sync"

	"example.com/scenarios/kit"
)

// copier lets io.Copy allocate a buffer for each small part.
var copier = kit.Scenario{Name: "copy-churn", Rule: "allocation-churn", Rate: 300, Busy: true, Service: func(env kit.Env) http.Handler {
	buffers := sync.Pool{New: func() any { return new(make([]byte, 32<<10)) }}
	return kit.Handle(func(*http.Request) ([]byte, error) {
		sum := crc32.NewIEEE()
		for range 300 {
			part := struct{ io.Reader }{strings.NewReader("a small part")}
			if env.Fixed {
				buf := buffers.Get().(*[]byte)
				_, _ = io.CopyBuffer(sum, part, *buf)
				buffers.Put(buf)
			} else {
				_, _ = io.Copy(sum, part) // culprit: copy-churn
			}
		}
		return sum.Sum(nil), nil
	})
}}
