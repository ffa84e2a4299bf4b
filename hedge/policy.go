package hedge

import (
	"math"
	"slices"
	"time"
)

const (
	// windowSize latencies place p95 within about a percentile, and a slowdown moves it after 25 calls.
	windowSize = 512
	// minSamples is the fewest latencies that have a p95.
	minSamples = 20

	// The savings pay for stalls that come together.
	minBurst   = 10
	burstCalls = 200

	// The delay aims to spend between these multiples of the budget, by how full the savings are. That settles just under
	// the budget with something saved, so merely slowish calls do not leave the stalled ones with nothing.
	leanSpend = 0.4
	fullSpend = 1.25
	// maxShare keeps the delay in the tail, however large the budget.
	maxShare = 0.25

	// Below a win rate of worthwhile, effort falls in proportion. It stops at minEffort, so that a change is noticed.
	worthwhile = 0.2
	minEffort  = 0.1
	winMemory  = 16 // hedges

	// More than surge late calls in a row is no tail: the destination has slowed, or this process was paused.
	surge = 4
	// After slowdown calls in a row of twice the delay, the savings are forfeit and the surge's hedges become a debt. A
	// destination that has slowed thus gets no more than the budget of the calls since then.
	slowdown = 8
)

// policy is the arithmetic of hedging one destination. It knows no clock and no goroutine.
type policy struct {
	fixed         time.Duration
	budget, burst float64
	tokens        float64 // hedges earned and not spent
	winRate       float64
	run           run
	latencies     window
}

// run counts what has happened since an attempt last answered on time.
type run struct{ late, slow, hedges int }

// outcome is how a call ended.
type outcome struct {
	delay, elapsed    time.Duration
	answered          bool // with a success
	late, hedged, won bool
}

type verdict int

const (
	granted verdict = iota
	overBudget
	backedOff
)

func newPolicy(fixed time.Duration, budget float64) policy {
	return policy{fixed: fixed, budget: budget, burst: max(minBurst, budget*burstCalls), winRate: 2 * worthwhile}
}

// effort is the part of the budget in use.
func (p *policy) effort() float64 { return min(max(p.winRate/worthwhile, minEffort), 1) }

// delay returns 0 if it is not known yet. Less effort means a higher percentile, where hedges win more often.
func (p *policy) delay() time.Duration {
	if p.fixed > 0 || len(p.latencies.sorted) < minSamples {
		return p.fixed
	}
	spend := leanSpend + (fullSpend-leanSpend)*max(p.tokens, 0)/p.burst
	return p.latencies.above(min(p.budget, maxShare) * spend * p.effort())
}

// begin credits a call, and returns its delay.
func (p *policy) begin() time.Duration {
	p.tokens = min(p.tokens+p.budget*p.effort(), p.burst)
	return p.delay()
}

// late judges a call whose delay has passed.
func (p *policy) late() verdict {
	p.run.late++
	switch {
	case p.fixed == 0 && p.run.late > surge && p.tokens < p.burst, p.tokens < 1 && p.effort() < 1:
		return backedOff
	case p.tokens < 1:
		return overBudget
	default:
		return granted
	}
}

func (p *policy) spend() {
	p.tokens--
	p.run.hedges++
}

func (p *policy) end(o outcome) {
	slow := o.late && o.elapsed > 2*o.delay
	if o.answered && !o.late || o.won && !slow {
		p.run = run{}
	} else if slow && p.fixed == 0 {
		if p.run.slow++; p.run.slow == slowdown {
			p.tokens = min(p.tokens, -float64(min(p.run.hedges, minBurst)))
		}
	}
	if o.hedged {
		p.winRate -= p.winRate / winMemory
		if o.won {
			p.winRate += 1.0 / winMemory
		}
	}
	// A quick failure says nothing of how long an answer takes. A late call that was cut short would have taken at least
	// this long, and leaving it out would pull the delay down.
	if p.fixed == 0 && (o.answered || o.late) {
		p.latencies.add(o.elapsed)
	}
}

// window holds the last latencies in whole microseconds, in order of arrival and of size.
type window struct {
	ring, sorted []uint32
	oldest       int
}

func (w *window) add(d time.Duration) {
	micros := uint32(min(d.Microseconds(), math.MaxUint32))
	if len(w.ring) < windowSize {
		w.ring = append(w.ring, micros)
	} else {
		i, _ := slices.BinarySearch(w.sorted, w.ring[w.oldest])
		w.sorted = slices.Delete(w.sorted, i, i+1)
		w.ring[w.oldest] = micros
		w.oldest = (w.oldest + 1) % windowSize
	}
	i, _ := slices.BinarySearch(w.sorted, micros)
	w.sorted = slices.Insert(w.sorted, i, micros)
}

// above returns a latency that the next call will exceed with about the given probability.
func (w *window) above(share float64) time.Duration {
	n := len(w.sorted)
	rank := max(int(share*float64(n+1)+0.5), 1) // from the slowest
	return (time.Duration(w.sorted[n-rank]) + 1) * time.Microsecond
}
