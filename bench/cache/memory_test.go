package cache_test

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"runtime/debug"
	"testing"
	"time"
)

const childVariable = "CACHE_BENCH_CHILD"

// TestMain measures one cache in a process of its own, when the benchmarks below ask for that.
func TestMain(m *testing.M) {
	var name string
	var entries int
	if _, err := fmt.Sscan(os.Getenv(childVariable), &name, &entries); err != nil {
		os.Exit(m.Run())
	}
	before := resident()
	c := new(client)
	held := 1.0
	for _, contender := range contenders {
		if contender.name == name {
			c.store = contender.open(entries/million*(160<<20), entries)
			c.fill(uint64(entries))
			held = c.held(uint64(entries))
		}
	}
	perEntry := (resident() - before) / held
	var cycles []float64
	for start := time.Now(); len(cycles) < 501 && time.Since(start) < 2*time.Second; {
		began := time.Now()
		runtime.GC()
		cycles = append(cycles, float64(time.Since(began))/1e6)
	}
	fmt.Println(held, perEntry, median(cycles))
	runtime.KeepAlive(c)
}

// resident leaves out garbage, which favours the caches that make some.
func resident() float64 {
	debug.FreeOSMemory()
	statm, err := os.ReadFile("/proc/self/statm")
	check(err)
	var size, pages float64
	_, err = fmt.Sscan(string(statm), &size, &pages)
	check(err)
	return pages * float64(os.Getpagesize())
}

func inChild(b *testing.B, name string, entries int) (held, perEntry, gcMillis float64) {
	if runtime.GOOS != "linux" {
		b.Skip("resident memory is read from /proc")
	}
	cmd := exec.CommandContext(b.Context(), os.Args[0])
	cmd.Env, cmd.Stderr = append(os.Environ(), fmt.Sprint(childVariable, "=", name, " ", entries)), os.Stderr
	out, err := cmd.Output()
	check(err)
	_, err = fmt.Sscan(string(out), &held, &perEntry, &gcMillis)
	check(err)
	b.ReportMetric(0, "ns/op")
	return held, perEntry, gcMillis
}

// BenchmarkMemory reports resident bytes for each of a million entries.
func BenchmarkMemory(b *testing.B) {
	for _, c := range contenders {
		b.Run(c.name, func(b *testing.B) {
			held, perEntry, _ := inChild(b, c.name, million)
			b.ReportMetric(held, "entries")
			b.ReportMetric(perEntry, "B/entry")
		})
	}
}

// BenchmarkGC reports the time of a forced collection beside ten million entries.
func BenchmarkGC(b *testing.B) {
	for _, c := range []contender{{name: "empty"}, culprit, fast, free, big, otters} {
		b.Run(c.name, func(b *testing.B) {
			_, _, millis := inChild(b, c.name, 10*million)
			b.ReportMetric(millis, "ms/cycle")
		})
	}
}
