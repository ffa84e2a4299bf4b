package cache

import (
	"bytes"
	"errors"
	"math"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"unsafe"
)

func wantValue(t *testing.T, c *Cache, key, want string) {
	t.Helper()
	if got, ok := c.Get(nil, key); !ok || string(got) != want {
		t.Errorf("Get(%q) = %.40q, %v; want %.40q", key, got, ok, want)
	}
}

func wantMiss(t *testing.T, c *Cache, key string) {
	t.Helper()
	if got, ok := c.Get(nil, key); ok || len(got) > 0 {
		t.Errorf("Get(%q) = %.40q; want a miss", key, got)
	}
}

func fill(t *testing.T, c *Cache, prefix string, n, size int) {
	t.Helper()
	value := make([]byte, size)
	for i := range n {
		must(t, c.Set(prefix+strconv.Itoa(i), value))
	}
}

func present(c *Cache, prefix string, n int) (found int) {
	var buf []byte
	for i := range n {
		var ok bool
		if buf, ok = c.Get(buf[:0], prefix+strconv.Itoa(i)); ok {
			found++
		}
	}
	return found
}

func long(t *testing.T) {
	if testing.Short() {
		t.Skip("many calls on one goroutine")
	}
}

func TestBadConfig(t *testing.T) {
	for want, cfg := range map[string]Config{
		"MaxBytes is 512;":          {MaxBytes: 512},
		"MaxBytes is -1;":           {MaxBytes: -1},
		"MaxBytes is 1099511627776": {MaxBytes: 1 << 40},
		"TTL is -1s":                {TTL: -time.Second},
		"Jitter is 10":              {Jitter: 10},
		"Jitter is NaN":             {Jitter: math.NaN()},
		"RefreshAhead is 1s":        {RefreshAhead: time.Second},
		"RefreshAhead is 59s":       {TTL: time.Minute, RefreshAhead: 59 * time.Second},
	} {
		if _, err := New(cfg); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("New(%+v) = %v, want %q", cfg, err, want)
		}
	}
}

func TestExpiry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := open(t, Config{TTL: time.Minute})
		v := []byte("v")
		must(t, errors.Join(c.Set("default", v), c.SetTTL("short", v, time.Second), c.SetTTL("none", v, 0),
			c.SetTTL("huge", v, math.MaxInt64), c.Set("past", v), c.SetTTL("past", v, -1)))
		wantMiss(t, c, "past")
		time.Sleep(time.Second - 1)
		wantValue(t, c, "short", "v")
		time.Sleep(time.Nanosecond)
		wantMiss(t, c, "short")
		wantValue(t, c, "default", "v")
		time.Sleep(59 * time.Second)
		if c.Delete("default") {
			t.Error("Delete reported an expired value")
		}
		wantValue(t, c, "none", "v")
		wantValue(t, c, "huge", "v")
		want := Stats{Hits: 4, Misses: 2, Sets: 5, Expirations: 1, Entries: 2, MaxBytes: 64 << 20, Bytes: c.Stats().Bytes}
		if got := c.Stats(); got != want {
			t.Errorf("Stats = %+v, want %+v", got, want)
		}
	})
}

func TestExpiredEntriesMakeRoomFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := open(t, Config{MaxBytes: 4 << 20, TTL: time.Minute})
		fill(t, c, "old", 20_000, 100)
		present(c, "old", 20_000)
		fill(t, c, "scan", 40_000, 100) // moves the old entries to the main queue
		time.Sleep(time.Minute)
		fill(t, c, "new", 20_000, 100)
		if n := present(c, "new", 20_000); n != 20_000 {
			t.Errorf("%d of 20000 new entries are left beside expired ones", n)
		}
	})
}

func TestCollidingKeysBothLive(t *testing.T) {
	c := open(t, Config{MaxBytes: 1 << 20})
	seen := map[uint64]string{}
	for i := range 5_000_000 { // the first collision of 30 bits is due after about 40,000
		key := strconv.Itoa(10_000_000 + i)
		_, hash := c.shardOf(key)
		used := hash>>addrBits<<addrBits | hash%uint64(len(c.shards))
		other, ok := seen[used]
		if seen[used] = key; !ok {
			continue
		}
		must(t, c.Set(other, []byte("first")))
		wantMiss(t, c, key)
		must(t, c.Set(key, []byte("second")))
		wantValue(t, c, other, "first")
		c.Delete(other)
		wantValue(t, c, key, "second")
		return
	}
	t.Fatal("found no collision")
}

func TestOverwritesLoseNothing(t *testing.T) {
	long(t)
	const n = 20_000 // three quarters of the cache, with headers and index
	c := open(t, Config{MaxBytes: 4 << 20})
	fill(t, c, "", n, 120)
	rng, value := rand.New(rand.NewPCG(1, 2)), make([]byte, 240)
	for range 10 * n {
		must(t, c.Set(strconv.Itoa(rng.IntN(n/2)), value[:rng.IntN(len(value))]))
	}
	if found := present(c, "", n); found != n {
		t.Errorf("%d of %d keys are left", found, n)
	}
	must(t, c.audit())
}

func TestLargestEntry(t *testing.T) {
	c := open(t, Config{MaxBytes: 8 << 20})
	fill(t, c, "", 400_000, 0) // as much index as there can be
	value := noise(1, 2<<20)
	var wg sync.WaitGroup
	for i := range 10 {
		wg.Go(func() {
			if err := c.Set(strconv.Itoa(i), value[1:]); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	must(t, c.Set("k", value[1:]))
	wantValue(t, c, "k", string(value[1:]))
	if err := c.Set("k", value); !errors.Is(err, ErrTooLarge) || c.Stats().Refused != 1 {
		t.Errorf("Set of one byte more = %v", err)
	}
	wantMiss(t, c, "k")
	must(t, c.audit())
}

func TestPopularEntriesOutliveScansAndShrinking(t *testing.T) {
	long(t)
	c := open(t, Config{MaxBytes: 16 << 20})
	fill(t, c, "hot", 5000, 100)
	present(c, "hot", 5000)
	fill(t, c, "scan", 300_000, 100)
	if n := present(c, "hot", 5000); n != 5000 {
		t.Errorf("%d of 5000 are left after a scan", n)
	}
	must(t, c.Resize(2<<20))
	if n := present(c, "hot", 5000); n != 5000 {
		t.Errorf("%d of 5000 are left after shrinking", n)
	}
	must(t, c.audit())
}

func TestWriteDoesNotWaitForAWholePass(t *testing.T) {
	long(t)
	c := open(t, Config{MaxBytes: 16 << 20})
	value := make([]byte, 100)
	for i := range 200_000 {
		before := c.pool.clock.Load()
		must(t, c.Set(strconv.Itoa(i), value))
		c.Get(value[:0], strconv.Itoa(i))
		if copied := c.pool.clock.Load() - before; copied > 2000 {
			t.Fatalf("one Set copied %d of the 4096 pages", copied)
		}
	}
}

func TestResizeRange(t *testing.T) {
	long(t)
	c := open(t, Config{MaxBytes: 1 << 30})
	fill(t, c, "", 300_000, 100)
	if err := c.Resize(4 << 20); err == nil || !strings.Contains(err.Error(), "from 8 MiB") {
		t.Errorf("Resize below the floor = %v", err)
	}
	must(t, c.Resize(8<<20))
	if s := c.Stats(); s.Bytes > 8<<20 || s.Entries < 30_000 {
		t.Errorf("after shrinking: %+v", s)
	}
	must(t, c.Resize(64<<20))
	fill(t, c, "again", 300_000, 100)
	if n := present(c, "again", 300_000); n != 300_000 {
		t.Errorf("%d of 300000 fit after growing", n)
	}
	must(t, c.audit())
}

func TestUseAfterClose(t *testing.T) {
	c := open(t, Config{})
	must(t, errors.Join(c.Set("k", []byte("v")), c.Close(), c.Close()))
	wantMiss(t, c, "k")
	_, loadErr := c.Load(t.Context(), nil, "k", returns("v"))
	for _, err := range []error{c.Set("k", nil), c.SetTTL("k", nil, -1), c.Resize(32 << 20), loadErr} {
		if !errors.Is(err, ErrClosed) {
			t.Errorf("got %v, want ErrClosed", err)
		}
	}
	if s := c.Stats(); c.Delete("k") || s.Bytes != 0 || s.Entries != 0 {
		t.Errorf("a closed cache still holds something: %+v", s)
	}
}

func TestNoAllocations(t *testing.T) {
	c := open(t, Config{MaxBytes: 1 << 20, TTL: time.Hour})
	fill(t, c, "", 20_000, 100)
	value, buf, i := bytes.Repeat([]byte("v"), 100), make([]byte, 0, 100), int64(0)
	load := returns("v")
	allocs := testing.AllocsPerRun(5, func() {
		for range 5000 {
			var digits [20]byte
			i++
			key := strconv.AppendInt(digits[:0], 1e6+i, 10)
			_ = c.Set(string(key), value)
			buf, _ = c.Get(buf[:0], string(key))
			buf, _ = c.Load(t.Context(), buf[:0], string(key), load)
		}
	})
	if allocs > 1 { // an index may be rebuilt
		t.Errorf("%v allocations in 5000 rounds of Set, Get and Load, with eviction", allocs)
	}
}

func TestTyped(t *testing.T) {
	type point struct{ X, Y float64 }
	c := open(t, Config{})
	points := NewTyped(c, JSON[point]{})
	must(t, errors.Join(points.Set("a", point{1, 2}), points.SetTTL("b", point{3, 4}, time.Hour)))
	if p, ok, err := points.Get("a"); p != (point{1, 2}) || !ok || err != nil {
		t.Errorf("Get = %v, %v, %v", p, ok, err)
	}
	if err := points.Set("a", point{X: math.NaN()}); err == nil {
		t.Error("Set encoded NaN")
	}
	if _, ok, err := points.Get("a"); ok || err != nil {
		t.Errorf("Get after a refused Set = %v, %v", ok, err)
	}
	must(t, c.Set("raw", []byte("not JSON")))
	if _, ok, err := points.Get("raw"); ok || err == nil || !strings.Contains(err.Error(), "decoding a cache.point") {
		t.Errorf("Get of foreign bytes = %v, %v", ok, err)
	}
	if !points.Delete("b") {
		t.Error("Delete found nothing")
	}
}

func TestShardsShareNoCacheLine(t *testing.T) {
	if size := unsafe.Sizeof(shard{}); strconv.IntSize == 64 && size%lineSize != 0 {
		t.Errorf("a shard takes %d bytes", size)
	}
}
