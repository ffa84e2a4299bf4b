package cache_test

import (
	"math"
	"math/rand/v2"
	"runtime"
	"sort"
	"testing"
)

const (
	zipfKeys     = 2_800_000
	zipfEntries  = zipfKeys / 10
	zipfRequests = 4_200_000 // measured, after as many to warm up
)

// zipf returns requests with exponent 0.99, which math/rand cannot: it needs one above 1.
func zipf() []uint32 {
	cumulative, sum := make([]float64, zipfKeys), 0.0
	for i := range cumulative {
		sum += math.Pow(float64(i+1), -0.99)
		cumulative[i] = sum
	}
	requests, r := make([]uint32, 2*zipfRequests), rand.New(rand.NewPCG(1, 2))
	for i := range requests {
		requests[i] = uint32(sort.SearchFloat64s(cumulative, r.Float64()*sum))
	}
	return requests
}

func replay(b *testing.B, s store, requests []uint32) {
	c, hits := &client{store: s}, 0.0
	for i, key := range requests {
		if !c.read(uint64(key)) {
			c.write(uint64(key))
		} else if i >= zipfRequests {
			hits++
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(100*hits/zipfRequests, "%hits")
	b.ReportMetric(c.held(zipfKeys), "entries")
}

func liveHeap() int {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return int(m.HeapAlloc)
}

// BenchmarkHitRatio gives otter room for a tenth of the keys. The others get as many bytes as otter's live objects
// take, which leaves out the collector's headroom. Then culprit gets only the bytes for otter's number of entries.
func BenchmarkHitRatio(b *testing.B) {
	requests := zipf()
	var otterBytes int
	b.Run("otter", func(b *testing.B) {
		before := liveHeap()
		s := otters.open(0, zipfEntries)
		defer s.close()
		replay(b, s, requests)
		otterBytes = liveHeap() - before
		b.ReportMetric(float64(otterBytes)/(1<<20), "MiB")
	})
	if otterBytes == 0 {
		b.Skip("the other runs take their size from otter's")
	}
	for _, c := range []contender{culprit, fast, free, big} {
		b.Run("equal-memory/"+c.name, func(b *testing.B) {
			s := c.open(otterBytes, zipfEntries)
			defer s.close()
			replay(b, s, requests)
		})
	}
	b.Run("equal-entries/culprit", func(b *testing.B) {
		size := otterBytes
		for range 3 {
			c := &client{store: culprit.open(size, 0)}
			c.fill(million)
			size = int(float64(size) * zipfEntries / c.held(million))
			c.close()
		}
		s := culprit.open(size, 0)
		defer s.close()
		replay(b, s, requests)
	})
}
