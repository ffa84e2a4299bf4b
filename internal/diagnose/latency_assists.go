package diagnose

import (
	"slices"
	"time"

	"github.com/culprit-go/culprit/internal/evidence"
	"github.com/culprit-go/culprit/internal/units"
)

// assistBurst finds requests that are slow only while a burst of allocation has them marking for the collector.
var assistBurst = Detector{
	Rule:    "assist-burst",
	Class:   Latency,
	Needs:   evidence.ExecutionTrace,
	Summary: "bursts of allocation make requests do the collector's work",
	Advice: "Spread out the allocation at this line. If it refills a cache whose entries expire together, package " +
		"cache spreads their expiry, loads each key once, and keeps the values where the collector need not mark them.",
	SymptomOf: slices.Concat(allocatingPatterns, []string{"gc-thrash", "heap-growth"}),
	Run:       findAssistBursts,
}

const (
	// An ordinary cycle costs a request a millisecond or two.
	minAssist = 10 * time.Millisecond
	// Allocation comes in bursts if this much of it falls in so little of the time. Steady allocation has other rules.
	burstBytes, maxBurstShare = 0.8, 0.4
)

func findAssistBursts(c *Case) (findings []Finding) {
	for _, o := range c.served() {
		// The collector's own workers take CPUs too, so a request that assists also queues.
		v := o.victimsWhere(2*minAssist, func(p *followed) bool {
			return p.spent(byGC) >= minAssist && p.Length() >= slowFactor*c.usual(o)
		}, byGC, byScheduler)
		if v == nil {
			continue
		}
		allocators, busy := c.assists(), burstiness(c.trace.Trace)
		top := allocators.top()
		if top == nil || busy > maxBurstShare {
			continue
		}
		f := c.latencyFinding(v, ", in bursts in which they are made to do the collector's work")
		f.blame(top)
		f.allocates, f.anywhere, f.involved = true, true, c.code.only(top.stack)
		v.noteBreakdown(&f)
		f.note("Allocation at this line pays %s of the assists. %s of all allocation falls in %s of the time.",
			units.Percent(top.value/allocators.total()), units.Percent(burstBytes), units.Percent(busy))
		f.causes = []string{"pointer-heap", "small-heap", "mark-assist", "allocation-churn"}
		if n := len(c.trace.Cycles); n > 0 {
			f.note("There are %s, on a live heap of %s.", units.Count(n, "GC cycle"), units.Bytes(float64(c.trace.Cycles[n-1].Live)))
		}
		findings = append(findings, f)
	}
	return findings
}

// assists returns the time in mark assists by allocating line.
func (c *Case) assists() sites {
	bySite := make([]time.Duration, len(c.trace.Sites))
	for _, g := range c.trace.Goroutines {
		for i := range g.Steps {
			bySite[g.Steps[i].Site] += g.Steps[i].Ready - g.Steps[i].Start
		}
	}
	allocators := sites{}
	for i, site := range c.trace.Sites {
		if stack := c.trace.Stacks[site.Stack]; site.State == evidence.Assisting || site.State == evidence.OnGC && allocator.in(stack) {
			allocators.add(c.code.culprit(stack), stack, float64(bySite[i]))
		}
	}
	return allocators.byFunction()
}

// burstiness returns the least share of a trace's time that has burstBytes of its allocation. It looks at tenths of a
// second, since each cycle holds allocation back for a moment.
func burstiness(t *evidence.Trace) float64 {
	const window = 100 * time.Millisecond
	windows, total := make([]int64, len(t.Heap)/int(window/evidence.HeapSlice)+1), int64(0)
	for i, use := range t.Heap {
		windows[i/int(window/evidence.HeapSlice)] += use.Allocated
		total += use.Allocated
	}
	slices.Sort(windows)
	n := 0
	for sum := int64(0); float64(sum) < burstBytes*float64(total); n++ {
		sum += windows[len(windows)-1-n]
	}
	return ratio(time.Duration(n)*window, t.Duration)
}
