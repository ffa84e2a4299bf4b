// Service uses memory in one of several ways under gctune, and prints what happened as JSON.
package main

import (
	"encoding/json"
	"flag"
	"log"
	"log/slog"
	"os"
	"path/filepath"
	"runtime/metrics"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/culprit-go/culprit"
	"github.com/culprit-go/culprit/cache"
	"github.com/culprit-go/culprit/gctune"
)

type result struct {
	gctune.Stats
	// AllocatedPerCycle is measured with the live heap at its largest.
	AllocatedPerCycle int64
	CacheBytes        int64
	// These are measured when the cache has just filled.
	FullCacheBytes, FullCacheOutside int64
	Incidents                        int
}

// node takes 1 KiB, with the allocator's header.
type node struct {
	next *node
	_    [1008]byte
}

var garbage [2]atomic.Pointer[[8 << 10]byte]

// churn allocates on two threads, and touches what it allocates.
func churn(bytes int64) {
	var wg sync.WaitGroup
	for i := range garbage {
		wg.Go(func() {
			for range bytes / 2 >> 13 {
				b := new([8 << 10]byte)
				b[0], b[4096] = 1, 1
				garbage[i].Store(b)
			}
		})
	}
	wg.Wait()
}

func cycles() int64 {
	s := []metrics.Sample{{Name: "/gc/cycles/total:gc-cycles"}}
	metrics.Read(s)
	return int64(s[0].Value.Uint64())
}

var live *node

// ramp grows the live heap to 80% of the limit, amid garbage.
func ramp(limit int64) (perCycle int64) {
	for range 80 {
		for range limit / 100 >> 10 {
			live = &node{next: live}
		}
		churn(limit / 25)
	}
	before := cycles()
	churn(limit)
	return limit / max(cycles()-before, 1)
}

// crowd lets garbage take the spare memory, and then fills a cache without allocating.
func crowd(c *cache.Cache, limit int64) {
	churn(limit)
	key, value := make([]byte, 0, 20), make([]byte, 1000)
	for i := range limit / 1000 {
		check(c.Set(string(strconv.AppendInt(key, i, 10)), value))
	}
	churn(limit)
}

// recorded fills the spare memory with garbage beside a recorder, slowly enough to look like a leak, and goes on
// through the first collections.
func recorded(limit int64) (incidents int) {
	// These would judge the speed of the machine.
	off := culprit.Rule{Off: true}
	rec, err := culprit.Start(culprit.Config{
		Dir:    "incidents",
		Logger: slog.New(slog.DiscardHandler),
		Rules:  culprit.Rules{CPU: off, Throttling: off, Scheduler: off, LockWait: off},
	})
	check(err)
	for range 120 {
		churn(limit / 100)
		time.Sleep(70 * time.Millisecond)
	}
	check(rec.Close())
	found, err := filepath.Glob("incidents/*/incident.json")
	check(err)
	return len(found)
}

func main() {
	spend := flag.Float64("spend", 0, "gctune's Spend")
	flag.Parse()
	var shrinks atomic.Pointer[cache.Cache]
	tuner, err := gctune.Start(gctune.Config{Spend: *spend, OnPressure: func(p gctune.Pressure) {
		if c := shrinks.Load(); c != nil && p.High {
			check(c.Resize(max(c.Stats().Bytes-p.Excess, 8<<20)))
		}
	}})
	check(err)
	limit := tuner.Stats().Limit
	if limit == 0 {
		log.Fatal("there is no memory limit")
	}
	c, err := cache.New(cache.Config{MaxBytes: limit * 6 / 10})
	check(err)

	var r result
	switch flag.Arg(0) {
	case "ramp":
		r.AllocatedPerCycle = ramp(limit)
	case "recorded":
		r.Incidents = recorded(limit)
	case "shrink":
		crowd(c, limit)
		r.FullCacheBytes, r.FullCacheOutside = c.Stats().Bytes, tuner.Stats().Outside
		shrinks.Store(c)
		for range 45 {
			for range limit / 100 >> 10 {
				live = &node{next: live}
			}
			churn(limit / 25)
			for i := 0; tuner.UnderPressure() && i < 500; i++ {
				time.Sleep(10 * time.Millisecond) // sheds load
			}
		}
	}
	r.Stats, r.CacheBytes = tuner.Stats(), c.Stats().Bytes
	check(json.NewEncoder(os.Stdout).Encode(r))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
