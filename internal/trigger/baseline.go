package trigger

import (
	"math"
	"slices"
	"time"

	"github.com/culprit-go/culprit/internal/sense"
)

const (
	baselineReadings = 60
	// manyReadings is where the upper quartile stops being a record of start-up.
	manyReadings = 20
)

// baseline is what a signal has lately been while all was well.
type baseline struct {
	readings []float64 // one a second, oldest first
	// usual is the typical reading, and value the higher of that and the latest, which tells a ramp from a jump.
	usual, value float64
	known        bool

	sum, count float64
	opened     time.Time
}

// observe adds a value to the current second. lag is how many of the latest seconds may already hold the start of a
// fault, and so do not count yet.
func (b *baseline) observe(now time.Time, v float64, lag int) {
	if math.IsNaN(v) {
		return
	}
	if b.count > 0 && now.Sub(b.opened) >= time.Second {
		b.add(b.sum/b.count, lag)
		b.sum, b.count = 0, 0
	}
	if b.count == 0 {
		b.opened = now
	}
	b.sum += v
	b.count++
}

func (b *baseline) add(reading float64, lag int) {
	if len(b.readings) == baselineReadings {
		b.readings = slices.Delete(b.readings, 0, 1)
	}
	b.readings = append(b.readings, reading)
	n := len(b.readings) - lag
	if n < 1 {
		return
	}
	var scratch [baselineReadings]float64
	sorted := scratch[:copy(scratch[:], b.readings[:n])]
	slices.Sort(sorted)
	usual := sorted[(n-1)/2]
	if n >= manyReadings {
		usual = sorted[n*3/4]
	}
	b.usual, b.value, b.known = usual, max(usual, b.readings[n-1]), true
}

func (b *baseline) get() float64 {
	if !b.known {
		return sense.Missing
	}
	return b.value
}

const (
	maxBackoff = 6 * time.Hour
	// recoveredAfter is how long a signal must be well for its next fault to be a new one.
	recoveredAfter = 3 * time.Second
	// freeRepeats is how many separate faults in a row are recorded before those back off too.
	freeRepeats = 3
	// worseBy is how much worse a fault must get to be recorded again without backing off.
	worseBy = 2
)

// gate spaces the firings of one signal.
type gate struct {
	fired, lastBad time.Time
	value          float64
	reason         Reason
	streak         int
	recovered      bool
}

// bad notes that the signal is in trouble now.
func (g *gate) bad(now time.Time, coolDown time.Duration) {
	if well := now.Sub(g.lastBad); well > max(10*coolDown, 2*g.wait(coolDown)) {
		g.streak = 0
	}
	g.lastBad = now
}

// well notes that the signal is not in trouble now.
func (g *gate) well(now time.Time) {
	g.recovered = g.recovered || now.Sub(g.lastBad) >= recoveredAfter
}

func (g *gate) wait(coolDown time.Duration) time.Duration {
	doublings := g.streak - 1
	if g.recovered {
		doublings = g.streak - freeRepeats
	}
	wait := coolDown
	for ; doublings > 0 && wait < maxBackoff; doublings-- {
		wait = min(2*wait, maxBackoff)
	}
	return wait
}

func (g *gate) open(now time.Time, coolDown time.Duration, reason Reason, value float64) bool {
	if g.streak == 0 {
		return true
	}
	since := now.Sub(g.fired)
	worse := value >= worseBy*g.value || reason == Level && g.reason != Level
	return since >= g.wait(coolDown) || worse && since >= coolDown
}

// fire reports whether the gate was open, and shuts it.
func (g *gate) fire(now time.Time, coolDown time.Duration, reason Reason, value float64) bool {
	g.bad(now, coolDown)
	if !g.open(now, coolDown, reason, value) {
		return false
	}
	if g.streak == 0 {
		g.value, g.reason = 0, ""
	}
	if g.reason != Level {
		g.reason = reason
	}
	g.fired, g.value, g.recovered = now, max(g.value, value), false
	g.streak++
	return true
}
