package memory

import (
	"net/http"
	"slices"
	"strconv"

	"example.com/scenarios/kit"
)

type token struct {
	text [200]byte
	next *token
}

func tokenize(n int) (first *token) {
	for i := range n {
		first = &token{next: first} // culprit: mark-assist
		first.text[0] = byte(i)
	}
	return first
}

type paragraph struct {
	next *paragraph
	text [1500]byte
}

func split(n int) (first *paragraph) {
	for range n {
		first = &paragraph{next: first} // culprit: small-heap
	}
	return first
}

// fingerprint is the service's real work, beside which allocating is cheap once the collector is calm.
func fingerprint(p *paragraph) (sum int64) {
	for ; p != nil; p = p.next {
		for _, b := range p.text[:len(p.text)*3/4] {
			sum = (sum ^ int64(b)) * 1099511628211
		}
	}
	return sum
}

// tokens makes ordinary garbage on a heap of a few MB.
var tokens = kit.Scenario{
	Name: "small-heap", Rule: "small-heap", Rate: 800, Busy: true, BusyFixed: true, Shows: kit.InLog,
	Setenv: gctrace, FixedSetenv: append([]string{"GOGC=2000"}, gctrace...),
	Service: func(kit.Env) http.Handler {
		vocabulary := loadProducts(40_000)
		return kit.Handle(func(r *http.Request) ([]byte, error) {
			sum := int64(*vocabulary[kit.ID(r)%len(vocabulary)].price)
			for range 20 {
				sum += fingerprint(split(35))
			}
			return strconv.AppendInt(nil, sum, 10), nil
		})
	},
}

// imports allocates in bursts from many goroutines, faster than the collector can mark.
var imports = kit.Scenario{
	Name: "mark-assist", Rule: "mark-assist", Rate: 200, Clients: 8, Busy: true, Setenv: []string{"GOMAXPROCS=2"},
	Service: func(env kit.Env) http.Handler {
		// Much to mark, in too few objects to be a heap of pointers.
		known, text := slices.Repeat(loadProducts(200_000), 10), make([]byte, 16<<20)
		return kit.Handle(func(*http.Request) ([]byte, error) {
			for range kit.Pick(env, 500, 2) {
				_ = tokenize(100).next
			}
			return strconv.AppendInt(nil, int64(len(known)+len(text)), 10), nil
		})
	},
}
