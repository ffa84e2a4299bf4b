//go:build linux

// Package gctune_test compares gctune with the runtime's defaults, a ballast and automemlimit.
package gctune_test

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/KimMachineGun/automemlimit/memlimit"

	"github.com/culprit-go/culprit/gctune"
)

const (
	childVariable = "GCTUNE_BENCH_CHILD"
	limit         = 512 << 20 // every contender is told this, in place of a cgroup
	liveBytes     = 8 << 20
	churnBytes    = 6 << 30
)

var ballast []byte

func automemlimit() {
	_, err := memlimit.Set(memlimit.WithProvider(memlimit.Limit(limit)))
	check(err)
}

func tune(cfg gctune.Config) func() {
	return func() {
		_, err := gctune.Start(cfg)
		check(err)
	}
}

var contenders = []struct {
	name  string
	start func()
}{
	{"default", func() {}},
	{"gctune", tune(gctune.Config{Limit: limit})},
	{"gctune-spend-0.9", tune(gctune.Config{Limit: limit, Spend: 0.9})},
	{"gctune-no-limit", tune(gctune.Config{})},
	{"ballast-half", func() { ballast = make([]byte, limit/2) }},
	{"automemlimit", automemlimit},
	{"automemlimit-GOGC-off", func() { automemlimit(); debug.SetGCPercent(-1) }},
}

// TestMain runs one contender in a process of its own, when the benchmark asks for that.
func TestMain(m *testing.M) {
	for _, c := range contenders {
		if c.name == os.Getenv(childVariable) {
			c.start()
			work()
			runtime.KeepAlive(ballast)
			return
		}
	}
	os.Exit(m.Run())
}

type node struct {
	next *node
	_    [56]byte
}

// work keeps a small heap of linked nodes alive, and makes garbage on every thread.
func work() {
	live := make([]*node, 1024)
	for i := range liveBytes / 64 {
		live[i%len(live)] = &node{next: live[i%len(live)]}
	}
	start, threads := time.Now(), runtime.GOMAXPROCS(0)
	var wg sync.WaitGroup
	for range threads {
		wg.Go(func() {
			recent := make([][]byte, 64)
			for i := range churnBytes / threads >> 10 {
				recent[i%len(recent)] = make([]byte, 1<<10)
			}
		})
	}
	wg.Wait()
	s := []metrics.Sample{{Name: "/gc/cycles/total:gc-cycles"}, {Name: "/cpu/classes/gc/total:cpu-seconds"}}
	metrics.Read(s)
	fmt.Println(s[0].Value.Uint64(), s[1].Value.Float64()*1000, time.Since(start).Seconds()*1000)
	runtime.KeepAlive(live)
}

// BenchmarkChurn allocates 6 GiB over a live heap of 8 MiB, and reports the median of three runs taken in turns.
func BenchmarkChurn(b *testing.B) {
	units := [...]string{"cycles", "gc-cpu-ms", "wall-ms", "peak-MiB"}
	results := make([][len(units)][]float64, len(contenders))
	for range 3 {
		for i, c := range contenders {
			cmd := exec.CommandContext(b.Context(), os.Args[0])
			cmd.Env, cmd.Stderr = []string{childVariable + "=" + c.name}, os.Stderr
			out, err := cmd.Output()
			check(err)
			var run [len(units)]float64
			_, err = fmt.Sscan(string(out), &run[0], &run[1], &run[2])
			check(err)
			run[3] = float64(cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss >> 10)
			for j, v := range run {
				results[i][j] = append(results[i][j], v)
			}
		}
	}
	for i, c := range contenders {
		b.Run(c.name, func(b *testing.B) {
			b.ReportMetric(0, "ns/op")
			for j, runs := range results[i] {
				slices.Sort(runs)
				b.ReportMetric(runs[1], units[j])
			}
		})
	}
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
