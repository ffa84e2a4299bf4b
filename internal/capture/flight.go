package capture

import (
	"bytes"
	"errors"
	"fmt"
	"runtime/trace"
	"time"

	"github.com/culprit-go/culprit/internal/sense"
)

const (
	// The flight recorder keeps flightAge of the past, or less where that would exceed flightBytes.
	flightAge   = 10 * time.Second
	flightBytes = 4 << 20
	// maxTraceBytes cuts a trace short. The runtime keeps whole seconds whatever their size.
	maxTraceBytes = 32 << 20
)

// Flight is a use of the runtime's flight recorder. The zero value is ready.
type Flight struct{ recorder *trace.FlightRecorder }

// On reports whether it is recording.
func (f *Flight) On() bool { return f.recorder != nil }

// Start starts recording unless it has started.
func (f *Flight) Start() error {
	if f.On() {
		return nil
	}
	recorder := trace.NewFlightRecorder(trace.FlightRecorderConfig{MinAge: flightAge, MaxBytes: flightBytes})
	if err := recorder.Start(); err != nil {
		return fmt.Errorf("the flight recorder could not start: %w", err)
	}
	f.recorder = recorder
	return nil
}

// Stop stops recording and drops what was recorded.
func (f *Flight) Stop() {
	if f.On() {
		f.recorder.Stop()
		f.recorder = nil
	}
}

// Snapshot returns the recent past as an execution trace.
func (f *Flight) Snapshot() ([]byte, error) {
	var out chunks
	if _, err := f.recorder.WriteTo(&out); err != nil && !errors.Is(err, errFull) {
		return nil, err
	}
	return bytes.Join(out.list, nil), nil
}

var errFull = errors.New("trace too large")

// chunks gathers a trace without the garbage of a buffer that doubles.
type chunks struct {
	list [][]byte
	size int
}

func (c *chunks) Write(p []byte) (int, error) {
	if c.size += len(p); c.size > maxTraceBytes {
		return 0, errFull
	}
	c.list = append(c.list, bytes.Clone(p))
	return len(p), nil
}

// What tracing costs, in CPU seconds.
const (
	perSchedule = 0.8e-6
	perSyscall  = 0.5e-6
	// Every goroutine is written out once a second, parked or not.
	perGoroutine = 1.1e-6
)

const (
	// traceShare is the part of the overhead budget that the trace may take. Sampling and tracking need the rest.
	traceShare = 0.75
	// leastCores lets a lightly loaded service be traced, though that is a larger share of the little that it uses.
	leastCores = 0.2
	// idleShare is the part of it that an idle service pays for its parked goroutines.
	idleShare = 0.04
)

// TraceLoad estimates the flight recorder's cost between two samples, as a multiple of what it may spend.
// overhead is the budget: a share of the CPU that the service uses, or of leastCores if it uses less.
func TraceLoad(before, now *sense.Sample, overhead float64) float64 {
	rate := func(f sense.Field) float64 {
		if r := now.Rate(f, before); r > 0 {
			return r
		}
		return 0
	}
	used, budget := rate(sense.CPUSeconds), overhead*traceShare
	parked := now.Or0(sense.Goroutines) * perGoroutine
	total := parked + rate(sense.Schedules)*perSchedule + rate(sense.Syscalls)*perSyscall
	return max(total/(budget*max(used, min(now.V[sense.Cores], 1)*leastCores)), parked/(budget*(used+idleShare)))
}
