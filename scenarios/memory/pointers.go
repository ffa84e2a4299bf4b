package memory

import (
	"math/rand/v2"
	"net/http"
	"strconv"
	"time"

	"example.com/scenarios/kit"
)

type product struct {
	price *int
	next  *product
}

// catalogue keeps millions of products as linked values, where one flat slice would do.
var catalogue = kit.Scenario{
	Name: "pointer-heap", Rule: "pointer-heap", Rate: 450, Busy: true, Setenv: gctrace, FixedSetenv: gctrace,
	Shows: kit.InLog, WarmUp: 2 * time.Second,
	Service: func(env kit.Env) http.Handler {
		const n = 3_000_000
		var linked []*product
		var flat []int
		if env.Fixed {
			flat = make([]int, 4*n)
		} else {
			linked = loadProducts(n)
		}
		pages := newRing[[]byte](4)
		return kit.Handle(func(*http.Request) ([]byte, error) {
			pages.add(make([]byte, 1<<20))
			return strconv.AppendInt(nil, int64(len(linked)+len(flat)), 10), nil
		})
	},
}

func loadProducts(n int) []*product {
	all := make([]*product, n)
	for i, j := range rand.Perm(n) {
		all[j] = &product{price: new(i), next: all[i]} // culprit: pointer-heap
	}
	return all
}
