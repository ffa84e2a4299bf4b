// Package capture takes the runtime's profiles and traces into memory. It never touches the disk, so a stalled one
// cannot hold the runtime's profiler or tracer.
package capture

import (
	"bytes"
	"errors"
	"runtime"
	"runtime/pprof"
	"sync"
)

// MaxDetailed is the most goroutines for which Detailed is used. It stops the world for about 10 µs a goroutine.
const MaxDetailed = 2000

// Profile returns one of the runtime's named profiles in pprof's format. None of them stops the world for long.
func Profile(name string) []byte {
	var buf bytes.Buffer
	_ = pprof.Lookup(name).WriteTo(&buf, 0) // a bytes.Buffer does not fail
	return buf.Bytes()
}

// FreshHeap collects and returns the heap profile. A heap profile shows the last finished GC cycle, so fast growth is
// missing from it until another one ends.
func FreshHeap() []byte {
	runtime.GC()
	return Profile("heap")
}

// Detailed returns every goroutine with its state and creator, as a panic prints them, or nil if there are too many.
func Detailed() []byte {
	n := runtime.NumGoroutine()
	if n > MaxDetailed {
		return nil
	}
	// Each try stops the world, so there are two at most. A dump that is cut short is worse than the profile.
	for _, perGoroutine := range []int{2 << 10, 6 << 10} {
		buf := make([]byte, 64<<10+n*perGoroutine)
		if size := runtime.Stack(buf, true); size < len(buf) {
			return bytes.Clone(buf[:size])
		}
	}
	return nil
}

// ErrProfilerBusy means that something else holds the process's one CPU profiler.
var ErrProfilerBusy = errors.New("another tool was using the CPU profiler; its samples are in the trace")

// CPU is a use of the CPU profiler. The zero value is ready.
type CPU struct{ buf *bytes.Buffer }

// On reports whether the profile is running.
func (c *CPU) On() bool { return c.buf != nil }

// Start starts the profile unless it is running.
func (c *CPU) Start() error {
	if c.On() {
		return nil
	}
	buf := new(bytes.Buffer)
	if pprof.StartCPUProfile(buf) != nil {
		return ErrProfilerBusy
	}
	c.buf = buf
	return nil
}

// Stop returns the profile, or nil if none was running.
func (c *CPU) Stop() []byte {
	if !c.On() {
		return nil
	}
	pprof.StopCPUProfile()
	data := c.buf.Bytes()
	c.buf = nil
	return data
}

// restingFraction samples contention thinly enough to cost nothing.
const restingFraction = 100

// Contention keeps the mutex profile on, unless the user has a setting of their own. It is safe for concurrent use.
type Contention struct {
	mu  sync.Mutex
	set int // the fraction that we set last, or zero while the setting is not ours
}

// Start turns the profile on if it is off.
func (c *Contention) Start() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if runtime.SetMutexProfileFraction(-1) == 0 {
		c.set = restingFraction
		runtime.SetMutexProfileFraction(c.set)
	}
}

// Sharpen records every contention, since a convoy may hand its lock over only a few times a second.
func (c *Contention) Sharpen() { c.change(1) }

// Relax undoes Sharpen.
func (c *Contention) Relax() { c.change(restingFraction) }

// Stop undoes Start.
func (c *Contention) Stop() { c.change(0) }

func (c *Contention) change(fraction int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.set == 0 || runtime.SetMutexProfileFraction(-1) != c.set {
		c.set = 0
		return
	}
	c.set = fraction
	runtime.SetMutexProfileFraction(fraction)
}
