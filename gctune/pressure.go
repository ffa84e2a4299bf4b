package gctune

import (
	"runtime"
	"runtime/metrics"
	"time"
)

const (
	repeatInterval = time.Second
	// recountSpacing keeps the collections forced under pressure to a twentieth of the time.
	recountSpacing = 20
)

// notify tells the service about pressure until the tuner stops.
func (t *Tuner) notify() {
	var told bool
	var repeat <-chan time.Time
	var cycle uint64
	for {
		interval := repeatInterval
		select {
		case <-t.stop:
			return
		case <-t.changed:
			if t.high.Load() == told {
				continue
			}
		case <-repeat:
			if cycles() == cycle {
				interval = max(interval, recountSpacing*t.recount())
			}
		}

		t.mu.Lock()
		p := t.pressure
		t.mu.Unlock()
		if t.stopped() {
			return
		}
		if t.cfg.OnPressure != nil {
			t.cfg.OnPressure(p)
		}
		if told, repeat, cycle = p.High, nil, cycles(); told {
			repeat = time.After(interval)
		}
	}
}

// recount brings the live heap up to date, and returns how long that took. A service that sheds its load stops
// allocating, so no collection would come to show that the pressure is over.
func (t *Tuner) recount() time.Duration {
	start := time.Now()
	runtime.GC()
	t.tune()
	return time.Since(start)
}

func cycles() uint64 {
	sample := []metrics.Sample{{Name: "/gc/cycles/total:gc-cycles"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}
