package memory

import (
	"crypto/sha256"
	"net/http"
	"strconv"

	"example.com/scenarios/kit"
)

type token struct {
	text [200]byte
	next *token
}

func tokenize(n int) (first *token) {
	for i := range n {
		first = &token{next: first} // culprit: small-heap, mark-assist
		first.text[0] = byte(i)
	}
	return first
}

// tokens makes ordinary garbage on a heap of a few MB.
var tokens = kit.Scenario{
	Name: "small-heap", Rule: "small-heap", Rate: 400, Busy: true, Shows: kit.InLog,
	Setenv: gctrace, FixedSetenv: append([]string{"GOGC=2000"}, gctrace...),
	Service: func(kit.Env) http.Handler {
		vocabulary := loadProducts(40_000)
		return kit.Handle(func(r *http.Request) ([]byte, error) {
			sum := sha256.New()
			for range 20 {
				sum.Write(tokenize(200).text[:])
			}
			return strconv.AppendInt(sum.Sum(nil), int64(*vocabulary[kit.ID(r)%len(vocabulary)].price), 10), nil
		})
	},
}

// imports allocates in bursts from many goroutines, faster than the collector can mark.
var imports = kit.Scenario{
	Name: "mark-assist", Rule: "mark-assist", Rate: 200, Clients: 16, Busy: true,
	Service: func(env kit.Env) http.Handler {
		known, text := loadProducts(350_000), make([]byte, 24<<20)
		return kit.Handle(func(*http.Request) ([]byte, error) {
			for range kit.Pick(env, 500, 2) {
				_ = tokenize(100).next
			}
			return strconv.AppendInt(nil, int64(len(known)+len(text)), 10), nil
		})
	},
}
