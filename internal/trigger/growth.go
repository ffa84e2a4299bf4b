package trigger

import (
	"math"
	"time"

	"github.com/culprit-go/culprit/internal/sense"
)

// A leak is looked for at several scales of time. At each, the window is cut into parts, and the lowest value of
// every part must be clearly above that of the part before. Bursts and garbage raise only the peaks.
const (
	parts        = 6
	shortestPart = 5 * time.Second
	scales       = 13 // each twice the one before: from 30 seconds to 34 hours
	// leastGrowth is the share of its first value by which a signal must grow.
	leastGrowth = 0.15
	// hasteFactor is how much more growth the shortest scale asks for, since filling a cache looks the same for a while.
	hasteFactor = 4
	// The GC cycles that are forced to check the heap's growth are collectEvery apart, and further each time that it
	// proves to be garbage.
	collectEvery = time.Minute
	maxRefuted   = 6
)

type part struct {
	began time.Time
	low   [NumSignals]float64
	// load is the work done during the part: operations where they are tracked, and bytes allocated.
	operations, allocated float64
}

type scale struct {
	parts  [parts]part // oldest first
	filled int
	open   part
	// halves counts the parts of the scale below that are in the open part.
	halves int
}

type trends struct {
	scales [scales]scale
	start  sense.Sample // of the shortest scale's open part
	gates  [NumSignals]gate
	// doubt is growth of the heap that the next cycle will confirm or refute.
	doubt     Trigger
	collected time.Time
	refuted   int
	liveThen  float64
}

func (p *part) merge(q *part, first bool) {
	if first {
		*p = *q
		return
	}
	for i, v := range q.low {
		if v < p.low[i] || math.IsNaN(p.low[i]) {
			p.low[i] = v
		}
	}
	p.operations += q.operations
	p.allocated += q.allocated
}

// leakValue returns the quantity whose growth is judged for a signal.
func (e *Engine) leakValue(s Signal) (float64, Unit) {
	switch s {
	case Heap:
		return e.heap.lowEstimate, Bytes
	case Descriptors:
		return e.now.V[sense.Descriptors], Count
	default:
		return e.watches[s].value, specs[s].unit
	}
}

func (e *Engine) judgeGrowth() {
	t, now := &e.trends, &e.now
	if !e.warm() {
		return
	}
	if t.doubt.Signal != "" && e.heap.collected {
		// The first value may have held garbage too, so the live heap has grown by at least this much.
		live, least := now.V[sense.HeapLive], t.doubt.Threshold-t.doubt.Baseline
		if live-t.liveThen < least/4 {
			t.refuted = min(t.refuted+1, maxRefuted)
		}
		if live-t.doubt.Baseline >= least/2 {
			t.doubt.Value, t.refuted = live, 0
			e.fire(&t.gates[Heap], e.rules[Heap], alone, t.doubt)
		}
		t.doubt = Trigger{}
	}
	if !t.start.Time.IsZero() && now.Time.Sub(t.start.Time) >= shortestPart {
		open := &t.scales[0].open
		open.operations = now.Rate(sense.Operations, &t.start)
		open.allocated = now.Rate(sense.Allocated, &t.start)
		e.closePart(0)
		t.start.Time = time.Time{}
	}
	moment := part{began: now.Time}
	for s := range NumSignals {
		moment.low[s], _ = e.leakValue(s)
	}
	first := t.start.Time.IsZero()
	if t.scales[0].open.merge(&moment, first); first {
		t.start = *now
	}
}

func (e *Engine) closePart(level int) {
	sc := &e.trends.scales[level]
	copy(sc.parts[:], sc.parts[1:])
	sc.parts[parts-1] = sc.open
	if sc.filled++; sc.filled >= parts {
		for s := range NumSignals {
			if specs[s].growth > 0 && !e.rules[s].Off {
				e.judgeScale(s, level)
			}
		}
	}
	if level+1 < scales {
		up := &e.trends.scales[level+1]
		up.open.merge(&sc.open, up.halves == 0)
		if up.halves = (up.halves + 1) % 2; up.halves == 0 {
			e.closePart(level + 1)
		}
	}
}

// loadRose reports whether the service has been getting busier through the window, by enough to explain that
// something has grown by the given share.
func (sc *scale) loadRose(growth float64) bool {
	by := min(growth/2, 0.3)
	rose := func(first, middle, last float64) bool {
		return last > (1+by)*first && last > (1+by/6)*middle && middle > (1+by/6)*first
	}
	first, middle, last := &sc.parts[0], &sc.parts[parts/2], &sc.parts[parts-1]
	if last.operations > 0 {
		return rose(first.operations, middle.operations, last.operations)
	}
	return rose(first.allocated, middle.allocated, last.allocated)
}

func (e *Engine) judgeScale(s Signal, level int) {
	t := &e.trends
	p := &t.scales[level].parts
	first, last := p[0].low[s], p[parts-1].low[s]
	least := max(specs[s].growth, leastGrowth*first)
	if level == 0 {
		least = max(least, hasteFactor*specs[s].growth)
	}
	if !(last-first >= least) || t.scales[level].loadRose((last-first)/first) {
		return
	}
	for i := 1; i < parts; i++ {
		if !(p[i].low[s]-p[i-1].low[s] >= (last-first)/(parts-1)/3) {
			return
		}
	}
	value, unit := e.leakValue(s)
	found := Trigger{
		Signal: specs[s].name, Reason: Growth, Unit: unit, Since: p[0].began.Add(shortestPart << level),
		Baseline: first, Value: last, Threshold: first + least,
	}
	// With no cycle in the last part, the heap's growth may all be garbage.
	if s == Heap && !(e.now.V[sense.HeapLive] >= last-(last-first)/4) {
		if e.now.Time.Sub(t.collected) >= collectEvery<<t.refuted {
			t.collected, t.doubt, e.decision.Collect = e.now.Time, found, true
			t.liveThen = e.now.V[sense.HeapLive]
		}
		return
	}
	if s != Heap && value > last {
		found.Value = value
	}
	e.fire(&t.gates[s], e.rules[s], alone, found)
}
