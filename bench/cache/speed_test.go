package cache_test

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"testing"
	"time"
)

// BenchmarkSpeed times random keys among a million. The caches take turns, round by round, so that a noisy moment
// costs them alike; each figure is the median round, in wall time over the operations of all threads.
func BenchmarkSpeed(b *testing.B) {
	// The collector runs only between series, or one cache would pay for another's garbage. That favours those that
	// make some.
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	var stores []store
	for _, c := range contenders {
		s := c.open(192<<20, million)
		defer s.close()
		(&client{store: s}).fill(million)
		stores = append(stores, s)
	}
	for _, op := range []struct {
		name string
		do   func(*client, *rand.Rand)
	}{
		{"Get", func(c *client, r *rand.Rand) { c.read(r.Uint64N(million)) }},
		{"Set", func(c *client, r *rand.Rand) { c.write(r.Uint64N(million)) }},
		{"SetEvicting", func(c *client, r *rand.Rand) { c.write(r.Uint64()) }},
	} {
		// A ring buffer's first lap takes page faults that the later ones do not.
		for _, s := range stores {
			for range 8 {
				round(s, runtime.GOMAXPROCS(0), op.do)
			}
		}
		for _, threads := range slices.Compact([]int{1, runtime.GOMAXPROCS(0)}) {
			const rounds = 9
			runtime.GC()
			times, allocs := make([][]float64, len(stores)), make([]float64, len(stores))
			for range rounds {
				for i, s := range stores {
					var ns float64
					ns, allocs[i] = round(s, threads, op.do)
					times[i] = append(times[i], ns)
				}
			}
			for i, c := range contenders {
				b.Run(fmt.Sprintf("%s/threads=%d/%s", op.name, threads, c.name), func(b *testing.B) {
					b.ReportMetric(median(times[i]), "ns/op")
					b.ReportMetric(allocs[i], "allocs/op")
				})
			}
		}
	}
}

func round(s store, threads int, do func(*client, *rand.Rand)) (ns, allocs float64) {
	const ops = 100_000
	var before, after runtime.MemStats
	var wg sync.WaitGroup
	runtime.ReadMemStats(&before)
	start := time.Now()
	for range threads {
		wg.Go(func() {
			c, r := &client{store: s}, rand.New(rand.NewChaCha8(seed()))
			for range ops / threads {
				do(c, r)
			}
		})
	}
	wg.Wait()
	elapsed := time.Since(start)
	runtime.ReadMemStats(&after)
	return float64(elapsed) / ops, float64(after.Mallocs-before.Mallocs) / ops
}

func seed() (s [32]byte) {
	for i := range s {
		s[i] = byte(rand.Uint32())
	}
	return s
}

func median(values []float64) float64 {
	slices.Sort(values)
	return values[len(values)/2]
}
