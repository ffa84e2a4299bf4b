package gctune

import (
	"runtime/metrics"
	"time"

	"github.com/culprit-go/culprit/internal/limits"
)

// thrashMemory is how long thrashing counts after its last sign. The remedy removes the sign, and must outlast it.
const thrashMemory = 5 * time.Second

const (
	mTotal = iota
	mReleased
	mFree
	mObjects
	mUnused
	mLive
	mGoal
	mStacks
	mGlobals
	mLimiter
	mGOGC
	mSoftLimit
)

var metricNames = [...]string{
	mTotal:     "/memory/classes/total:bytes",
	mReleased:  "/memory/classes/heap/released:bytes",
	mFree:      "/memory/classes/heap/free:bytes",
	mObjects:   "/memory/classes/heap/objects:bytes",
	mUnused:    "/memory/classes/heap/unused:bytes",
	mLive:      "/gc/heap/live:bytes",
	mGoal:      "/gc/heap/goal:bytes",
	mStacks:    "/gc/scan/stack:bytes",
	mGlobals:   "/gc/scan/globals:bytes",
	mLimiter:   "/gc/limiter/last-enabled:gc-cycle",
	mGOGC:      "/gc/gogc:percent",
	mSoftLimit: "/gc/gomemlimit:bytes",
}

// settings are the runtime's, as they stand.
type settings struct{ gogc, softLimit int64 }

// meter reads the runtime and the kernel, without stopping the world.
type meter struct {
	source     *limits.Reader
	configured int64
	samples    [len(metricNames)]metrics.Sample
	limiter    int64 // the last cycle in which the runtime capped the collector
	thrashed   time.Time
}

func newMeter(source *limits.Reader, configured int64) *meter {
	m := &meter{source: source, configured: configured}
	for i, name := range metricNames {
		m.samples[i].Name = name
	}
	m.sample()
	m.limiter = m.value(mLimiter)
	return m
}

func (m *meter) value(i int) int64 { return int64(m.samples[i].Value.Uint64()) }

// sample reads the runtime's metrics, and returns the memory that it holds.
func (m *meter) sample() int64 {
	metrics.Read(m.samples[:])
	return m.value(mTotal) - m.value(mReleased)
}

func (m *meter) read() (reading, settings) {
	before := m.sample()
	limit, used := m.source.Limits().Memory(), m.source.Resident().Anon
	if m.configured > 0 && (limit == 0 || m.configured < limit) {
		limit = m.configured
	} else if limit > 0 {
		used = max(used, m.source.Memory().Unreclaimable)
	}
	mapped := m.sample()

	r := reading{
		limit: limit,
		// Taking the larger keeps heap that came or went during the kernel's reading from passing for outside memory.
		outside:  max(used-max(before, mapped), 0),
		mapped:   mapped,
		overhead: mapped - m.value(mFree) - m.value(mObjects) - m.value(mUnused),
		live:     m.value(mLive),
		roots:    m.value(mStacks) + m.value(mGlobals),
	}
	// The cap also comes on for a program that only allocates very fast. Memory is to blame if the goal has been squeezed.
	if limiter := m.value(mLimiter); limiter != m.limiter {
		m.limiter = limiter
		if m.value(mGoal) < r.live+r.live/2 && mapped > share(m.value(mSoftLimit), softShare) {
			m.thrashed = time.Now()
		}
	}
	r.thrashing = !m.thrashed.IsZero() && time.Since(m.thrashed) < thrashMemory
	return r, settings{gogc: m.value(mGOGC), softLimit: m.value(mSoftLimit)}
}
