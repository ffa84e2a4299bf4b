package progress

import (
	"slices"
	"time"

	"github.com/culprit-go/culprit/cdn/internal/fleet"
)

// Delay holds the repeat of each purge back until a fetch that was in flight has ended. It goes by one engine's monotonic
// clock, so no two machines' clocks need agree. An engine that has just started knows no past, and lets nothing through
// until it does.
type Delay struct {
	// For is the longest fetch.
	For time.Duration

	// past has the last sample that is at least For old, and all that came after it.
	past []sample
	// The lowest values in past, or zeros while it is too short.
	head   uint64
	lowest map[tierIn]fleet.Cursors
}

type tierIn struct {
	region string
	tier   int
}

type sample struct {
	at    time.Time
	head  uint64
	marks []fleet.Mark
}

// Step is how often Sample should be called. A repeat is late by up to two of them.
func (d *Delay) Step() time.Duration { return max(d.For/100, 20*time.Millisecond) }

// Sample notes what was true no later than now.
func (d *Delay) Sample(now time.Time, head uint64, marks []fleet.Mark) {
	if len(d.past) > 0 && now.Sub(d.past[len(d.past)-1].at) < d.Step()/2 {
		return
	}
	d.past = append(d.past, sample{now, head, marks})
	for len(d.past) > 1 && now.Sub(d.past[1].at) >= d.For {
		d.past = d.past[1:]
	}
	if now.Sub(d.past[0].at) < d.For {
		return
	}
	d.head, d.lowest = d.past[0].head, map[tierIn]fleet.Cursors{}
	for i, s := range d.past {
		for _, m := range s.marks {
			low, known := d.lowest[tierIn{m.Region, m.Tier}]
			if known || i == 0 {
				if !known {
					low = m.Cursors
				}
				d.lowest[tierIn{m.Region, m.Tier}] = low.Min(m.Cursors)
			}
		}
	}
}

// Apply returns the head as it was a longest fetch ago, and the marks with Repeat and Final held back as long.
func (d *Delay) Apply(head uint64, marks []fleet.Mark) (uint64, []fleet.Mark) {
	marks = slices.Clone(marks)
	for i := range marks {
		m := &marks[i]
		low := d.lowest[tierIn{m.Region, m.Tier}]
		m.Repeat, m.Final = min(m.Repeat, low.Repeat), min(m.Final, low.Final)
	}
	return min(head, d.head), marks
}
