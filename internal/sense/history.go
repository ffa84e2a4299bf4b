package sense

import (
	"slices"
	"time"
)

// Ring keeps the latest samples, at most one for each step of time.
type Ring struct {
	step    time.Duration
	samples []Sample
	added   int
}

// NewRing returns a ring that covers size steps.
func NewRing(step time.Duration, size int) *Ring {
	// A tick that comes a little early still counts as the next step.
	return &Ring{step: step - min(step/4, 50*time.Millisecond), samples: make([]Sample, size)}
}

// Add keeps s if a step has passed since the last sample kept.
func (r *Ring) Add(s *Sample) {
	if r.added == 0 || s.Time.Sub(r.Back(0).Time) >= r.step {
		r.samples[r.added%len(r.samples)] = *s
		r.added++
	}
}

// Len returns how many samples the ring holds.
func (r *Ring) Len() int { return min(r.added, len(r.samples)) }

// Back returns the newest sample for 0, the one before for 1, and so on below Len.
func (r *Ring) Back(i int) *Sample { return &r.samples[(r.added-1-i)%len(r.samples)] }

// Before returns the newest sample taken no later than t, or nil.
func (r *Ring) Before(t time.Time) *Sample {
	for i := range r.Len() {
		if s := r.Back(i); !s.Time.After(t) {
			return s
		}
	}
	return nil
}

// History keeps 30 seconds in full, ten minutes by the second and five hours by the minute.
type History struct {
	last  Sample
	rings [3]*Ring
}

// NewHistory returns an empty History.
func NewHistory() *History {
	return &History{rings: [3]*Ring{NewRing(100*time.Millisecond, 300), NewRing(time.Second, 600), NewRing(time.Minute, 300)}}
}

// Add records a sample.
func (h *History) Add(s *Sample) {
	h.last = *s
	for _, r := range h.rings {
		r.Add(s)
	}
}

// Last returns the newest sample.
func (h *History) Last() Sample { return h.last }

// All returns a copy of the samples, oldest first.
func (h *History) All() []Sample {
	if h.last.Time.IsZero() {
		return nil
	}
	all := append(make([]Sample, 0, 1+h.rings[0].Len()+h.rings[1].Len()+h.rings[2].Len()), h.last)
	for _, r := range h.rings {
		for i := range r.Len() {
			if s := r.Back(i); s.Time.Before(all[len(all)-1].Time) {
				all = append(all, *s)
			}
		}
	}
	slices.Reverse(all)
	return all
}
