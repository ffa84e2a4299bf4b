// Package hedge_test compares hedge with hedgedhttp and failsafe-go, over HTTP on loopback.
package hedge_test

import (
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cristalhq/hedgedhttp"
	"github.com/failsafe-go/failsafe-go/budget"
	"github.com/failsafe-go/failsafe-go/failsafehttp"
	"github.com/failsafe-go/failsafe-go/hedgepolicy"

	"github.com/culprit-go/culprit/hedge"
)

// replicas answers in 1.5 to 2.5 ms, and stalls 20 to 60 ms on 2% of calls. Each call draws anew, as it would from
// behind a load balancer.
type replicas struct {
	url    string
	factor atomic.Int64
}

func startReplicas(b *testing.B) *replicas {
	r := new(replicas)
	r.factor.Store(1)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		d := 1500*time.Microsecond + rand.N(time.Millisecond)
		if rand.Float64() < 0.02 {
			d = 20*time.Millisecond + rand.N(40*time.Millisecond)
		}
		select {
		case <-time.After(d * time.Duration(r.factor.Load())):
			_, _ = io.WriteString(w, "ok")
		case <-req.Context().Done():
		}
	}))
	b.Cleanup(server.Close)
	r.url = server.URL
	return r
}

// client counts the attempts that its hedging layer sends.
type client struct {
	name      string
	base      http.Transport
	transport http.RoundTripper
	attempts  atomic.Int64

	mu        sync.Mutex
	latencies []time.Duration
}

func (c *client) RoundTrip(req *http.Request) (*http.Response, error) {
	c.attempts.Add(1)
	return c.base.RoundTrip(req)
}

func newClient(b *testing.B, name string, wrap func(http.RoundTripper) http.RoundTripper) *client {
	c := &client{name: name}
	c.base.MaxIdleConnsPerHost = 200
	c.transport = wrap(c)
	b.Cleanup(c.base.CloseIdleConnections)
	return c
}

// contenders returns warmed-up clients. hedgedhttp has only a fixed delay, so it is given the p95 measured just before.
// failsafe-go follows p95 by itself, and has its default budget.
//
//nolint:bodyclose // it takes a type argument for a response
func contenders(b *testing.B, r *replicas) []*client {
	plain := newClient(b, "unhedged", func(base http.RoundTripper) http.RoundTripper { return base })
	plain.run(b, r, 10, 2*time.Second)
	p95 := plain.quantile(0.95)
	b.Logf("hedgedhttp's delay is %v", p95)
	clients := []*client{
		plain,
		newClient(b, "culprit", func(base http.RoundTripper) http.RoundTripper { return hedge.Transport(base, hedge.Config{}) }),
		newClient(b, "culprit-budget-0.25", func(base http.RoundTripper) http.RoundTripper {
			return hedge.Transport(base, hedge.Config{Budget: 0.25})
		}),
		newClient(b, "hedgedhttp", func(base http.RoundTripper) http.RoundTripper {
			t, err := hedgedhttp.NewRoundTripper(p95, 2, base)
			if err != nil {
				b.Fatal(err)
			}
			return t
		}),
		newClient(b, "failsafe-go", func(base http.RoundTripper) http.RoundTripper {
			policy := hedgepolicy.NewBuilderWithDelayQuantile[*http.Response](0.95, 1000, 20).WithBudget(budget.New())
			return failsafehttp.NewRoundTripper(base, policy.Build())
		}),
	}
	for _, c := range clients {
		c.run(b, r, 10, time.Second)
		c.latencies = nil
		c.attempts.Store(0)
	}
	return clients
}

func (c *client) run(b *testing.B, r *replicas, callers int, d time.Duration) {
	var wg sync.WaitGroup
	end, web := time.Now().Add(d), &http.Client{Transport: c.transport}
	for range callers {
		wg.Go(func() {
			for start := time.Now(); start.Before(end); start = time.Now() {
				resp, err := web.Get(r.url)
				if err != nil {
					b.Errorf("%s: %v", c.name, err)
					return
				}
				_, _ = io.Copy(io.Discard, resp.Body)
				resp.Body.Close()
				elapsed := time.Since(start)
				c.mu.Lock()
				c.latencies = append(c.latencies, elapsed)
				c.mu.Unlock()
			}
		})
	}
	wg.Wait()
}

func (c *client) quantile(q float64) time.Duration {
	slices.Sort(c.latencies)
	return c.latencies[int(q*float64(len(c.latencies)))]
}

func report(b *testing.B, clients []*client) {
	for _, c := range clients {
		b.Run(c.name, func(b *testing.B) {
			calls := float64(len(c.latencies))
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(calls, "calls")
			b.ReportMetric(100*(float64(c.attempts.Load())/calls-1), "%extra")
			b.ReportMetric(c.quantile(0.5).Seconds()*1000, "p50-ms")
			b.ReportMetric(c.quantile(0.99).Seconds()*1000, "p99-ms")
		})
	}
}

// BenchmarkTail has ten callers. The clients take turns, so that a noisy moment costs them alike.
func BenchmarkTail(b *testing.B) {
	r := startReplicas(b)
	clients := contenders(b, r)
	for range 12 {
		for _, c := range clients {
			c.run(b, r, 10, 500*time.Millisecond)
		}
	}
	report(b, clients)
}

// BenchmarkSlowdown counts only the calls after every replica has turned ten times slower. Each client has connections
// of its own and the machine is mostly idle, so they run side by side.
func BenchmarkSlowdown(b *testing.B) {
	for name, callers := range map[string]int{"callers=2": 2, "callers=50": 50} {
		b.Run(name, func(b *testing.B) {
			r := startReplicas(b)
			clients := contenders(b, r)
			r.factor.Store(10)
			var wg sync.WaitGroup
			for _, c := range clients {
				wg.Go(func() { c.run(b, r, callers, 6*time.Second) })
			}
			wg.Wait()
			report(b, clients)
		})
	}
}
