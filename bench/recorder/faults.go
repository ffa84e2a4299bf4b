//go:build linux

package main

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync"
	"syscall"
	"time"
)

type fault struct {
	name, title string
	// culprit is the function that the evidence must hold, with at least weight of the profile column named.
	culprit, column string
	weight          int64
	setUp, start    func()
	// wait is how long after the fault's start the evidence may come, and busy how long the fault keeps a core busy.
	wait, busy time.Duration
	// early starts the fault two seconds after the service. The others wait until holmes has warmed up.
	early bool
	// clients keeps 16 callers on the service, and saturated takes away their pauses before the fault.
	clients, saturated bool
	// fatal says that the process does not survive.
	fatal bool
}

const (
	cpuWeight = int64(100 * time.Millisecond)
	oomFault  = "oom"
)

var faults = []fault{
	{
		name: "spike", title: "CPU spike of 1 s", culprit: "main.spin", column: "cpu", weight: cpuWeight,
		start: func() { spin(time.Second) }, wait: 13 * time.Second, busy: time.Second,
	},
	{
		name: "cpu", title: "Sustained CPU", culprit: "main.spin", column: "cpu", weight: cpuWeight,
		start: func() { spin(time.Minute) }, wait: 13 * time.Second, busy: 13 * time.Second,
	},
	{
		name: "early", title: "CPU and 5,000 goroutines, from 2 s to 5 s after start", culprit: "main.spin", column: "cpu",
		weight: cpuWeight, start: fanOut, wait: 13 * time.Second, busy: 3 * time.Second, early: true,
	},
	{
		name: oomFault, title: "200 MB/s into a 512 MB limit", culprit: "main.hoard", column: "inuse_space",
		setUp: warmGC, start: func() { hoard(2<<20, 10*time.Millisecond, true) }, wait: 10 * time.Second, busy: 10 * time.Second, fatal: true,
	},
	{
		name: "heap-leak", title: "Heap leak, 80 to 140 MB in 4 min", culprit: "main.hoard", column: "inuse_space", weight: 8 << 20,
		setUp: fillCache, start: func() { hoard(64<<10, 250*time.Millisecond, false) }, wait: 4 * time.Minute,
	},
	{
		name: "goroutine-leak", title: "Goroutine leak, 200 to 800 in 75 s", culprit: "main.awaitReply", column: "goroutine", weight: 50,
		setUp: startWorkers, start: func() { repeat(600, time.Second/8, awaitReply) }, wait: 85 * time.Second,
	},
	{
		name: "convoy", title: "Lock convoy at low CPU", culprit: "main.reserve", column: "goroutine", weight: 1,
		start: func() { addToRequests(reserve) }, wait: 15 * time.Second, clients: true,
	},
	{
		name: "sleep", title: "Hidden sleep", culprit: "main.backOff", column: "goroutine", weight: 1,
		start: func() { addToRequests(backOff) }, wait: 15 * time.Second, clients: true,
	},
	{
		name: "threads", title: "Thread pile-up, 20 a second", culprit: "main.slowDisk", column: "goroutine", weight: 10,
		start: func() { repeat(200, time.Second/20, slowDisk) }, wait: 20 * time.Second,
	},
	{
		name: "fatal", title: "Fatal error (concurrent map writes)", culprit: "main.countVisit",
		start: raceOnMap, wait: 10 * time.Second, busy: 10 * time.Second, fatal: true,
	},
	{
		name: "busy-convoy", title: "Lock convoy in a saturated service", culprit: "main.reserve", column: "goroutine", weight: 1,
		start: func() { addToRequests(reserve) }, wait: 15 * time.Second, busy: time.Second, clients: true, saturated: true,
	},
	{
		name: "busy-sleep", title: "Hidden sleep in a saturated service", culprit: "main.backOff", column: "goroutine", weight: 1,
		start: func() { addToRequests(backOff) }, wait: 15 * time.Second, busy: time.Second, clients: true, saturated: true,
	},
}

func faultNamed(name string) fault {
	for _, f := range faults {
		if f.name == name {
			return f
		}
	}
	return fault{}
}

var (
	sum  uint64
	kept [][]byte
	lock sync.Mutex
)

func spin(length time.Duration) {
	for end := time.Now().Add(length); time.Now().Before(end); {
		for i := range uint64(100_000) {
			sum = sum*31 + i
		}
	}
}

func fanOut() {
	for range 5000 {
		go time.Sleep(3 * time.Second)
	}
	spin(3 * time.Second)
}

// warmGC gives holmes's GC heap rule the ten cycles that it waits for.
func warmGC() {
	for range 15 {
		runtime.GC()
		time.Sleep(100 * time.Millisecond)
	}
}

func touched(block []byte) []byte {
	for i := 0; i < len(block); i += 4096 {
		block[i] = 1
	}
	return block
}

func fillCache() {
	for range 80 {
		kept = append(kept, touched(make([]byte, 1<<20)))
	}
	warmGC()
}

func hoard(size int, every time.Duration, report bool) {
	total := 0
	for range time.Tick(every) {
		kept = append(kept, touched(make([]byte, size)))
		if total += size; report {
			fmt.Println(total)
		}
		if total > 2*memoryLimit {
			return
		}
	}
}

func startWorkers() {
	jobs := make(chan func())
	for range 200 {
		go func() {
			for job := range jobs {
				job()
			}
		}()
	}
}

func repeat(times int, every time.Duration, work func()) {
	for range times {
		go work()
		time.Sleep(every)
	}
}

func awaitReply() { <-make(chan struct{}) }

func addToRequests(extra func()) { inRequest.Store(&extra) }

func reserve() {
	lock.Lock()
	defer lock.Unlock()
	time.Sleep(50 * time.Millisecond)
}

func backOff() {
	if rand.IntN(10) == 0 {
		time.Sleep(200 * time.Millisecond)
	}
}

func slowDisk() {
	for left := (syscall.Timespec{Sec: 60}); syscall.Nanosleep(&left, &left) != nil; {
		runtime.Gosched()
	}
}

func raceOnMap() {
	visits := map[int]int{}
	go countVisit(visits)
	countVisit(visits)
}

func countVisit(visits map[int]int) {
	for i := range 1 << 32 {
		visits[i%64]++
	}
}
