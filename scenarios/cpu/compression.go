package cpu

import (
	"bytes"
	"compress/gzip"
	"net/http"
	"sync"

	"example.com/scenarios/kit"
)

// archive compresses each page at the highest level.
var archive = kit.Scenario{Name: "compression", Rule: "compression", Rate: 60, Service: func(env kit.Env) http.Handler {
	page := prose(100_000)
	writers := sync.Pool{New: func() any {
		z, _ := gzip.NewWriterLevel(nil, kit.Pick(env, gzip.BestCompression, gzip.BestSpeed))
		return z
	}}
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		z := writers.Get().(*gzip.Writer)
		defer writers.Put(z)
		z.Reset(w)
		_, _ = z.Write(page) // culprit: compression
		_ = z.Close()
	})
}}

// replies builds a compressor for each small reply.
var replies = kit.Scenario{Name: "compressor", Rule: "compressor-per-call", Rate: 200, Service: func(env kit.Env) http.Handler {
	message := prose(200)
	writers := sync.Pool{New: func() any { return gzip.NewWriter(nil) }}
	return kit.Handle(func(*http.Request) ([]byte, error) {
		var out bytes.Buffer
		for range 10 {
			z := gzip.NewWriter(&out)
			if env.Fixed {
				z = writers.Get().(*gzip.Writer)
				z.Reset(&out)
			}
			_, _ = z.Write(message) // culprit: compressor
			_ = z.Close()
			if env.Fixed {
				writers.Put(z)
			}
		}
		return out.Bytes(), nil
	})
}}
