// Package trigger decides, from samples alone, when the process is in trouble. It reads no clock and touches nothing,
// and a signal that the samples lack never fires.
package trigger

import (
	"cmp"
	"math"
	"time"

	"github.com/culprit-go/culprit/internal/sense"
)

// Signal is a quantity that has a Rule.
type Signal int

// The signals.
const (
	CPU Signal = iota
	Throttling
	Memory
	OutsideGo
	Heap
	Allocation
	GC
	Goroutines
	Threads
	Scheduler
	LockWait
	Stuck
	Descriptors
	CloseWait
	TimeWait
	Latency
	NumSignals
)

// String returns the name that incidents store.
func (s Signal) String() string { return specs[s].name }

// Rule says when a signal fires. A zero field takes the signal's default.
type Rule struct {
	Off                         bool
	Floor, Rise, Level, Ceiling float64
	For, CoolDown               time.Duration
}

// Rules are the settings of an Engine.
type Rules struct {
	Signals [NumSignals]Rule
	// Operations override the Latency rule by name.
	Operations map[string]Rule
}

// Costs is a set of captures that weigh on the service.
type Costs uint8

// The costly captures.
const (
	CPUProfile Costs = 1 << iota
	Trace
	GoroutineProfile
	ForcedGC
)

// family groups signals that one fault sets off one after another.
type family int

const (
	alone family = iota
	working
	waiting
	numFamilies
)

type spec struct {
	name string
	unit Unit
	rule Rule
	// read returns the signal's value, looking back over window.
	read   func(v *view, window time.Duration) float64
	window time.Duration
	// levelFor is how long the level must be held, where that is longer than the rule's For.
	levelFor time.Duration
	// growth is the least steady growth that counts as a leak. Zero means that growth is not looked for.
	growth float64
	// followsTraffic says that more operations explain a rise.
	followsTraffic bool
	// neverRamps says that a climb over a few seconds is as wrong as a jump.
	neverRamps bool
	family     family
	// early is what to start at the first suspicious sample, and costly what is skipped above the ceiling.
	early, costly Costs
}

const (
	mib = 1 << 20
	// oneBusyGoroutine caps the default CPU floor, in cores, so that a single spinning goroutine shows on a large machine.
	oneBusyGoroutine = 0.6
	defaultCoolDown  = time.Minute
)

var never = math.Inf(1)

var specs = [NumSignals]spec{
	CPU: {
		name: "cpu", unit: Share, rule: Rule{Floor: 0.3, Rise: 2, Level: 0.9, For: 400 * time.Millisecond},
		read: share(sense.CPUSeconds), window: 300 * time.Millisecond,
		levelFor:       2 * time.Second, // starting up often takes every core for a moment
		followsTraffic: true, family: working, early: CPUProfile | Trace, costly: CPUProfile | Trace,
	},
	Throttling: {
		name: "throttling", unit: Share, rule: Rule{Floor: 0.25, Rise: 3, Level: 0.5, For: 2 * time.Second},
		read: throttled, window: 2 * time.Second, family: working, early: CPUProfile, costly: CPUProfile | Trace,
	},
	Memory: {
		name: "memory", unit: Share, rule: Rule{Floor: 0.6, Rise: 2, Level: 0.9, Ceiling: 0.95},
		read: func(v *view, _ time.Duration) float64 { return v.now.Pressure() }, costly: CPUProfile | Trace | GoroutineProfile,
	},
	OutsideGo: {
		name: "outside-go", unit: Bytes, rule: Rule{Floor: 256 * mib, Rise: 3, For: time.Second},
		read: func(v *view, _ time.Duration) float64 { return v.now.OutsideGo() }, growth: 32 * mib, costly: Trace,
	},
	Heap: {
		name: "heap", unit: Bytes, rule: Rule{Floor: 64 * mib, Rise: 1.75},
		read: gauge(sense.HeapLive), growth: 16 * mib, costly: ForcedGC,
	},
	Allocation: {
		name: "allocation", unit: BytesPerSecond, rule: Rule{Floor: 500 * mib, Rise: 5, For: 2 * time.Second},
		read:   func(v *view, window time.Duration) float64 { return v.rate(sense.Allocated, window) },
		window: time.Second, followsTraffic: true, family: working, early: CPUProfile, costly: CPUProfile | Trace,
	},
	GC: {
		name: "gc", unit: Share, rule: Rule{Floor: 0.2, Rise: 3, Level: 0.4, For: 4 * time.Second},
		read: share(sense.GCSeconds), window: 3 * time.Second,
		followsTraffic: true, family: working, costly: CPUProfile | Trace | ForcedGC,
	},
	Goroutines: {
		name: "goroutines", unit: Count, rule: Rule{Floor: 1000, Rise: 3, Level: 250_000, Ceiling: 500_000, For: 500 * time.Millisecond},
		read: gauge(sense.Goroutines), growth: 100, followsTraffic: true, costly: GoroutineProfile | Trace,
	},
	Threads: {
		name: "threads", unit: Count, rule: Rule{Floor: 50, Rise: 2, Level: 300},
		read:   func(v *view, _ time.Duration) float64 { return max(v.now.V[sense.Threads]-v.now.Or0(sense.Procs), 0) },
		growth: 25, neverRamps: true, costly: Trace,
	},
	Scheduler: {
		name: "scheduler", unit: Seconds, rule: Rule{Floor: 0.05, Rise: 5, Level: 0.25, For: 2 * time.Second},
		read: schedulerWait, window: time.Second, family: working, early: CPUProfile | Trace, costly: CPUProfile | Trace,
	},
	LockWait: {
		name: "lock-wait", unit: Count, rule: Rule{Floor: 1.5, Rise: 5, Level: 5, For: 1500 * time.Millisecond},
		// For is longer than the window, so that the end of one long wait does not fire.
		read:   func(v *view, window time.Duration) float64 { return v.rate(sense.LockWaitSeconds, window) },
		window: time.Second, neverRamps: true, family: waiting, early: Trace, costly: Trace,
	},
	Stuck: {
		name: "stuck-lock", unit: Count, rule: Rule{Floor: 1, Rise: never, Level: 1},
		read: gauge(sense.Stuck), family: waiting, costly: Trace,
	},
	Descriptors: {
		name: "descriptors", unit: Share, rule: Rule{Floor: 0.5, Rise: 2, Level: 0.8},
		read: func(v *view, _ time.Duration) float64 {
			return v.now.V[sense.Descriptors] / v.now.V[sense.DescriptorLimit]
		},
		growth: 100, followsTraffic: true, costly: Trace,
	},
	CloseWait: {
		name: "close-wait", unit: Count, rule: Rule{Floor: 100, Rise: 3, Level: 500},
		read: gauge(sense.CloseWait), growth: 25, costly: Trace,
	},
	TimeWait: {
		name: "time-wait", unit: Count, rule: Rule{Floor: 5000, Rise: 3, Level: 15_000},
		read: gauge(sense.TimeWait), costly: Trace,
	},
	Latency: {
		name: "latency", unit: Seconds, rule: Rule{Floor: 0.05, Rise: 3, Level: 5},
		read: gauge(sense.SlowestSeconds), family: waiting, costly: Trace,
	},
}

// Default returns the rule that a signal has unless it is changed.
func Default(s Signal) Rule {
	return specs[s].rule.over(Rule{Level: never, Ceiling: never, CoolDown: defaultCoolDown})
}

// Unit returns the unit of a signal's values.
func (s Signal) Unit() Unit { return specs[s].unit }

// over returns r with its zero fields taken from base.
func (r Rule) over(base Rule) Rule {
	return Rule{
		Off: r.Off, Floor: cmp.Or(r.Floor, base.Floor), Rise: cmp.Or(r.Rise, base.Rise), Level: cmp.Or(r.Level, base.Level),
		Ceiling: cmp.Or(r.Ceiling, base.Ceiling), For: cmp.Or(r.For, base.For), CoolDown: cmp.Or(r.CoolDown, base.CoolDown),
	}
}

// view is the newest sample with those just before it.
type view struct {
	now  *sense.Sample
	past *sense.Ring
}

// ago returns a sample about d old, or nil.
func (v *view) ago(d time.Duration) *sense.Sample {
	const jitter = 30 * time.Millisecond
	return v.past.Before(v.now.Time.Add(jitter - d))
}

func (v *view) rate(f sense.Field, window time.Duration) float64 { return v.now.Rate(f, v.ago(window)) }

// peak returns a field's highest value over the window, or zero.
func (v *view) peak(f sense.Field, window time.Duration) float64 {
	peak := v.now.Or0(f)
	for i := 0; i < v.past.Len() && v.now.Time.Sub(v.past.Back(i).Time) <= window; i++ {
		peak = max(peak, v.past.Back(i).Or0(f))
	}
	return peak
}

// alwaysBusy reports whether every sample of the window found a goroutine running beside the sampler.
func (v *view) alwaysBusy(window time.Duration) bool {
	const leastSamples = 3
	for i, s := 0, v.now; s.V[sense.Running] > 1 && i < v.past.Len(); i++ {
		if s = v.past.Back(i); v.now.Time.Sub(s.Time) > window {
			return i+1 >= leastSamples
		}
	}
	return false
}

func gauge(f sense.Field) func(*view, time.Duration) float64 {
	return func(v *view, _ time.Duration) float64 { return v.now.V[f] }
}

func share(seconds sense.Field) func(*view, time.Duration) float64 {
	return func(v *view, window time.Duration) float64 { return v.rate(seconds, window) / v.now.V[sense.Cores] }
}

func throttled(v *view, window time.Duration) float64 {
	// An idle cgroup counts no periods, and one throttled period out of two is no evidence.
	const leastPeriodsPerSecond = 5
	return v.rate(sense.ThrottledPeriods, window) / max(v.rate(sense.Periods, window), leastPeriodsPerSecond)
}

func schedulerWait(v *view, window time.Duration) float64 {
	// The runtime times one wait in eight, so at a low rate the mean would be that of one or two waits.
	const leastPerSecond = 40
	return v.rate(sense.SchedSeconds, window) / max(v.rate(sense.Schedules, window), leastPerSecond)
}
