// Command generate writes the benchmark's inputs to standard output. It is a process of its own because a child's
// peak memory, as Linux reports it, is never below its parent's.
//
//	generate dump GOROUTINES COPIES
//	generate profile STACKS
package main

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"os"
	"runtime"
	"strconv"
	"sync"
	"time"

	"github.com/google/pprof/profile"
)

func main() {
	number := func(i int) int {
		n, err := strconv.Atoi(os.Args[i])
		if err != nil {
			log.Fatal(err)
		}
		return n
	}
	out := bufio.NewWriter(os.Stdout)
	if os.Args[1] == "dump" {
		writeDump(out, number(2), number(3))
	} else if err := cpuProfile(number(2)).Write(out); err != nil {
		log.Fatal(err)
	}
	if err := out.Flush(); err != nil {
		log.Fatal(err)
	}
}

// writeDump writes the runtime's own dump of n goroutines in four places, and then copies of them under new ids.
func writeDump(w io.Writer, n, copies int) {
	var (
		lock    sync.Mutex
		started sync.WaitGroup
		never   = make(chan int)
	)
	lock.Lock()
	waits := []func(){lock.Lock, func() { <-never }, func() { make(chan int) <- 1 }, func() { time.Sleep(time.Hour) }}
	started.Add(n)
	for i := range n {
		go func() {
			started.Done()
			waits[i%len(waits)]()
		}()
	}
	started.Wait()
	time.Sleep(100 * time.Millisecond)
	dump := make([]byte, 1<<20+n<<10)
	dump = dump[:runtime.Stack(dump, true)]
	fmt.Fprintf(w, "%s\n", dump)

	id := 2 * n
	for range copies - 1 {
		for _, goroutine := range bytes.Split(bytes.TrimSpace(dump), []byte("\n\n"))[1:] {
			id++
			fmt.Fprintf(w, "goroutine %d %s\n\n", id, goroutine[bytes.IndexByte(goroutine, '['):])
		}
	}
}

// cpuProfile has n distinct stacks of 10 to 40 frames, over a third as many functions.
func cpuProfile(n int) *profile.Profile {
	const period = 10 * time.Millisecond
	cpu := &profile.ValueType{Type: "cpu", Unit: "nanoseconds"}
	p := &profile.Profile{
		SampleType: []*profile.ValueType{{Type: "samples", Unit: "count"}, cpu}, PeriodType: cpu,
		Period: int64(period), DurationNanos: int64(n) * int64(period),
		Mapping: []*profile.Mapping{{ID: 1, HasFunctions: true, HasFilenames: true, HasLineNumbers: true}},
	}
	for i := range uint64(n / 3) {
		f := &profile.Function{ID: i + 1, Name: fmt.Sprintf("example.com/shop/p%d.f%d", i%50, i), Filename: fmt.Sprintf("/src/shop/p%d/f.go", i%50)}
		p.Function = append(p.Function, f)
		p.Location = append(p.Location, &profile.Location{
			ID: i + 1, Mapping: p.Mapping[0], Address: 0x400000 + i*64, Line: []profile.Line{{Function: f, Line: int64(i%900 + 1)}},
		})
	}
	random := rand.New(rand.NewPCG(1, 2))
	popular := rand.NewZipf(random, 1.1, 8, uint64(len(p.Location)-1))
	for range n {
		count := 1 + random.Int64N(3)
		s := &profile.Sample{Value: []int64{count, count * int64(period)}}
		for range 10 + random.IntN(31) {
			s.Location = append(s.Location, p.Location[popular.Uint64()])
		}
		p.Sample = append(p.Sample, s)
	}
	return p
}
