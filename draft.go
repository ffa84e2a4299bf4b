package culprit

import (
	"runtime"
	"runtime/pprof"
	"slices"
	"time"

	"github.com/culprit-go/culprit/internal/capture"
	"github.com/culprit-go/culprit/internal/incident"
	"github.com/culprit-go/culprit/internal/sense"
	"github.com/culprit-go/culprit/internal/trigger"
)

// draft is an incident that is still being taken.
type draft struct {
	incident.Manifest
	r       *Recorder
	replies []chan<- outcome
	until   time.Time
	// urgent says that memory is running out, so what there is must be written now.
	urgent bool
	// collected is the heap's size when its profile was taken after a forced cycle, or zero.
	collected float64
	sharpened bool
	dumps     int
}

func fewGoroutines() bool { return runtime.NumGoroutine() <= capture.MaxDetailed }

// begin opens an incident, and starts whatever suspicion has not started already.
func (c *capturer) begin(now *status, s *settings) *draft {
	d := &draft{r: c.r, until: time.Now().Add(s.Window)}
	d.Time, d.Process = time.Now(), c.r.process
	if why := now.skipped(trigger.CPUProfile); why != "" {
		c.cpu.Stop()
		d.Skip(incident.CPUFile, why)
	} else if err := c.cpu.Start(); err != nil {
		d.Skip(incident.CPUFile, err.Error())
	}
	if s.NoTrace {
		d.Skip(incident.TraceFile, "Config.NoTrace is set")
		c.flight.Stop()
	} else if why := now.skipped(trigger.Trace); why != "" {
		d.Skip(incident.TraceFile, why)
		c.flight.Stop()
	} else if err := c.startTrace(); err != nil {
		d.Skip(incident.TraceFile, err.Error())
	}
	d.Add(incident.MutexStartFile, capture.Profile("mutex"))
	return d
}

// join adds the news to the incident, and takes at once what will not wait for the end of the window.
func (d *draft) join(n news, now *status) {
	d.replies = append(d.replies, n.replies...)
	dump := len(n.overdue) > 0 && !d.sawLate() && d.dumps < maxDumps
	var collect, spike bool
	for _, t := range n.fired[:min(len(n.fired), maxTriggers-len(d.Triggers))] {
		dump = dump || len(d.Triggers) == 0
		d.Triggers = append(d.Triggers, t)
		if t.Reason == trigger.Growth {
			d.r.baselines.noteGrowth(t.Since)
		}
		switch t.Signal {
		case trigger.Memory.String():
			collect, d.urgent = true, true
		case trigger.Heap.String():
			collect, spike = true, t.Reason == trigger.Rise
		case trigger.OutsideGo.String():
			collect = true
		case incident.Manual:
			collect = collect || d.collected == 0
			d.sharpen()
		case trigger.Goroutines.String(), trigger.Threads.String():
			dump = true
		case trigger.LockWait.String(), trigger.Stuck.String(), trigger.Latency.String():
			dump = dump || !d.sawLate() && d.dumps < maxDumps
			d.sharpen()
		}
	}
	defer d.r.chore()()
	if spike {
		// The runtime publishes a cycle's profile when the next one ends, so this is the heap before the spike.
		d.replace(incident.HeapBeforeFile, capture.Profile("heap"))
	}
	if dump {
		d.dumpGoroutines(now)
		d.Overdue = n.overdue
		// An operation that ended just before the dump is not in it, so try again with the next, where that is cheap.
		if d.dumps++; !fewGoroutines() {
			d.dumps = maxDumps
		} else if d.dumps < maxDumps {
			d.Overdue = d.r.stillRunning(n.overdue)
		}
	}
	if collect {
		d.collect(now)
	}
}

// maxDumps bounds the tries at dumping the goroutines while a slow operation is running.
const maxDumps = 6

// sawLate reports whether the dump holds a late operation, and one that fired if any did.
func (d *draft) sawLate() bool {
	return slices.ContainsFunc(d.Overdue, func(o incident.Overdue) bool {
		return slices.ContainsFunc(d.Triggers, func(t trigger.Trigger) bool { return t.Operation == o.Operation }) ||
			!slices.ContainsFunc(d.Triggers, func(t trigger.Trigger) bool { return t.Operation != "" })
	})
}

func (r *Recorder) stillRunning(overdue []incident.Overdue) []incident.Overdue {
	return slices.DeleteFunc(slices.Clone(overdue), func(o incident.Overdue) bool { return !r.tracker.StillRunning(o.Began) })
}

func (d *draft) sharpen() {
	if !d.sharpened {
		d.sharpened = true
		d.r.contention.Sharpen()
	}
}

func (d *draft) has(name string) bool {
	return slices.ContainsFunc(d.Files, func(f incident.File) bool { return f.Name == name })
}

func (d *draft) replace(name string, data []byte) {
	d.Files = slices.DeleteFunc(d.Files, func(f incident.File) bool { return f.Name == name })
	d.Skipped = slices.DeleteFunc(d.Skipped, func(s incident.Skipped) bool { return s.File == name })
	d.Add(name, data)
}

func (d *draft) omit(name, why string) {
	d.replace(name, nil)
	d.Skip(name, why)
}

func (d *draft) dumpGoroutines(now *status) {
	d.Locks = sense.HeldLocks()
	if why := now.skipped(trigger.GoroutineProfile); why != "" {
		if !d.has(incident.GoroutinesFile) {
			d.omit(incident.GoroutinesFile, why)
		}
		return
	}
	if text := capture.Detailed(); text != nil {
		d.replace(incident.DetailedFile, text)
	} else {
		d.omit(incident.DetailedFile, "there were too many goroutines to dump without a long pause")
	}
	d.replace(incident.GoroutinesFile, capture.Profile("goroutine"))
}

func (d *draft) collect(now *status) {
	if why := now.skipped(trigger.ForcedGC); why != "" {
		d.omit(freshHeap, why)
		return
	}
	d.replace(incident.HeapFile, capture.FreshHeap())
	d.collected = now.sample.V[sense.HeapUsed]
}

// freshHeap stands in the list of what was skipped, when the heap profile is only as new as the last natural cycle.
const freshHeap = "a GC cycle before " + incident.HeapFile

// finish completes the incident and hands it to the disk.
func (c *capturer) finish(d *draft) {
	defer c.r.chore()()
	now := c.r.watcher.latest()
	// The snapshot comes first: the profiler's samples reach the trace only while both run.
	if why := now.skipped(trigger.Trace); c.flight.On() && why != "" {
		d.Skip(incident.TraceFile, why)
	} else if c.flight.On() {
		if data, err := c.flight.Snapshot(); err != nil {
			d.Skip(incident.TraceFile, err.Error())
		} else {
			d.Add(incident.TraceFile, data)
			d.Trace = c.flightKind
		}
	}
	d.Add(incident.CPUFile, c.cpu.Stop())
	d.Add(incident.MutexFile, capture.Profile("mutex"))
	c.r.contention.Relax()
	if pprof.Lookup("block").Count() > 0 {
		d.Add(incident.BlockFile, capture.Profile("block"))
	}
	const stillGrowing = 1.25
	if d.collected == 0 {
		d.replace(incident.HeapFile, capture.Profile("heap"))
	} else if !d.urgent && now.sample.V[sense.HeapUsed] > stillGrowing*d.collected {
		d.collect(&now)
	}
	if c.glimpse != nil && !d.sawLate() && d.Cause() == trigger.Latency.String() {
		d.omit(incident.DetailedFile, "no slow operation was running during the capture; the profile is from just before it")
		d.replace(incident.GoroutinesFile, nil)
		d.Files, d.Overdue = append(d.Files, c.glimpse.Files...), c.glimpse.Overdue
	}
	c.glimpse = nil
	if len(d.Locks) == 0 {
		d.Locks = sense.HeldLocks()
	}
	if !d.urgent {
		census := c.r.census.Take(true)
		d.Descriptors = census.Kinds
		d.Add(incident.SocketsFile, census.Netstat)
	}
	d.Add(incident.SamplesFile, incident.EncodeSamples(c.r.watcher.samples()))
	d.Limits = now.limits
	d.addBaseline()
	c.r.disk.submit(d)
}

func (d *draft) addBaseline() {
	began, leaks := d.Time, d.urgent
	for _, t := range d.Triggers {
		if !t.Since.IsZero() {
			began = earlier(began, t.Since)
		}
		leaks = leaks || t.Reason == trigger.Growth
	}
	if b := d.r.baselines.before(began, leaks); len(b.files) > 0 {
		d.Files = append(d.Files, b.files...)
	} else {
		d.Skip(incident.BaselineHeapFile, "the service had not yet been seen well")
	}
}
