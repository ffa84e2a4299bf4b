package stats

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// longest is the longest window of a Rate.
const longest = 15 * time.Minute

// Meter is a counter that knows its recent rates. The zero value is ready, and it is safe for concurrent use.
type Meter struct {
	total atomic.Uint64

	mu sync.Mutex
	// marks, oldest first, reach back over the longest window. Ticks that found no change leave only their first and last,
	// so that an idle meter is small.
	marks []mark
}

type mark struct {
	at    time.Time
	total uint64
}

// Add counts n events.
func (m *Meter) Add(n uint64) { m.total.Add(n) }

// Tick notes the count. Call it about once a second.
func (m *Meter) Tick(now time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	n, total := len(m.marks), m.total.Load()
	switch {
	case n > 0 && !now.After(m.marks[n-1].at):
		return
	case n > 1 && m.marks[n-2].total == total:
		m.marks[n-1].at = now
	default:
		m.marks = append(m.marks, mark{now, total})
	}
	for len(m.marks) > 1 && now.Sub(m.marks[1].at) >= longest {
		m.marks = m.marks[1:]
	}
}

// Rate returns the count now, and the averages up to the last Tick. A window starts no earlier than the first Tick.
func (m *Meter) Rate() Rate {
	m.mu.Lock()
	defer m.mu.Unlock()
	return Rate{Total: m.total.Load(), M1: m.average(time.Minute), M5: m.average(5 * time.Minute), M15: m.average(longest)}
}

func (m *Meter) average(window time.Duration) float64 {
	if len(m.marks) < 2 {
		return 0
	}
	last := m.marks[len(m.marks)-1]
	window = min(window, last.at.Sub(m.marks[0].at))
	start := last.at.Add(-window)
	i, exact := slices.BinarySearchFunc(m.marks, start, func(k mark, t time.Time) int { return k.at.Compare(t) })
	events := float64(last.total - m.marks[i].total)
	if !exact && i > 0 {
		// The window starts between two ticks, and gets its share of what happened between them.
		before, after := m.marks[i-1], m.marks[i]
		events += float64(after.total-before.total) * float64(after.at.Sub(start)) / float64(after.at.Sub(before.at))
	}
	return events / window.Seconds()
}

// Plus returns the sum.
func (r Rate) Plus(o Rate) Rate {
	return Rate{Total: r.Total + o.Total, M1: r.M1 + o.M1, M5: r.M5 + o.M5, M15: r.M15 + o.M15}
}

// Plus returns the sum.
func (u Usage) Plus(o Usage) Usage {
	return Usage{
		Tasks:   u.Tasks.Plus(o.Tasks),
		Items:   u.Items.Plus(o.Items),
		Invalid: u.Invalid.Plus(o.Invalid),
		Limited: u.Limited.Plus(o.Limited),
		Shed:    u.Shed.Plus(o.Shed),
	}
}
