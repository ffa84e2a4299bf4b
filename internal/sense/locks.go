package sense

import (
	"cmp"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// siteDepth reaches past a helper or two that locks for its caller.
	siteDepth = 3
	maxLocks  = 20
)

// Site is where a lock was taken or is waited for.
type Site [siteDepth]uintptr

// Caller returns the site of the call to the function that calls it.
func Caller() (s Site) {
	runtime.Callers(3, s[:])
	return s
}

// Frame is one call of a Site.
type Frame struct {
	Function string `json:"function"`
	File     string `json:"file"`
	Line     int    `json:"line"`
}

func (s Site) frames() (stack []Frame) {
	pcs := s[:]
	if i := slices.Index(pcs, 0); i >= 0 {
		pcs = pcs[:i]
	}
	for frames, more := runtime.CallersFrames(pcs), len(pcs) > 0; more; {
		var f runtime.Frame
		f, more = frames.Next()
		stack = append(stack, Frame{f.Function, f.File, f.Line})
	}
	return stack
}

// function identifies the compiled function that holds the site.
func (s Site) function() uintptr {
	if f := runtime.FuncForPC(s[0] - 1); f != nil {
		return f.Entry()
	}
	return 0
}

// Holder remembers who holds a lock for writing. The zero value is ready.
type Holder struct {
	site  [siteDepth]atomic.Uintptr
	since atomic.Int64 // zero while the lock is free
}

// Took records that the lock was taken at s.
func (h *Holder) Took(s Site) {
	for i, pc := range s {
		if h.site[i].Load() != pc {
			h.site[i].Store(pc)
		}
	}
	h.since.Store(int64(clock()) | 1)
}

// Released records that the lock is about to be free.
func (h *Holder) Released() { h.since.Store(0) }

// Readers remembers who holds a lock for reading. The zero value is ready.
type Readers struct {
	mu    sync.Mutex
	sites []readSite // the most recently used last
	// guessed says that a release could not be matched to one site since the lock was last free.
	guessed bool
}

type readSite struct {
	site  Site
	count int
	since time.Duration
}

// Took records that a read lock was taken at s.
func (r *Readers) Took(s Site) {
	r.mu.Lock()
	defer r.mu.Unlock()
	held := readSite{site: s, since: clock()}
	if i := slices.IndexFunc(r.sites, func(h readSite) bool { return h.site == s }); i >= 0 {
		held = r.sites[i]
		r.sites = slices.Delete(r.sites, i, i+1)
	}
	held.count++
	r.sites = append(r.sites, held)
}

// Released records that a read lock was given up at s. Nothing says which reader that is, so it is taken to be the
// latest that locked in the same function, or else the latest of all.
func (r *Readers) Released(s Site) {
	r.mu.Lock()
	defer r.mu.Unlock()
	i := len(r.sites) - 1
	if i < 0 {
		return
	}
	if i > 0 {
		function, j := s.function(), i
		for j >= 0 && r.sites[j].site.function() != function {
			j--
		}
		if j >= 0 {
			i = j
		} else {
			r.guessed = true
		}
	}
	if r.sites[i].count--; r.sites[i].count == 0 {
		r.sites = slices.Delete(r.sites, i, i+1)
	}
	r.guessed = r.guessed && len(r.sites) > 0
}

// waiting holds the goroutines that are blocked on a lock with a Holder. Locks that nobody waits for are in no list,
// so they cost nothing to keep and the collector can free them.
var waiting roster[waiter]

type waiter struct {
	holder  *Holder
	readers *Readers
	site    Site
	since   time.Duration
}

// Waiter is a goroutine that is blocked on a lock.
type Waiter entry[waiter]

// Wait records that the caller is about to block at s. readers is nil for a lock that has none.
func Wait(holder *Holder, readers *Readers, s Site) *Waiter {
	e := &entry[waiter]{value: waiter{holder, readers, s, clock()}}
	waiting.join(e)
	return (*Waiter)(e)
}

// Done records that the wait is over.
func (w *Waiter) Done() { (*entry[waiter])(w).leave() }

// HeldLock is a lock that goroutines wait for, with its holder.
type HeldLock struct {
	// Holder is where the lock was taken, innermost call first.
	Holder      []Frame `json:"holder"`
	HeldSeconds float64 `json:"held_seconds"`
	// Read says that the holder is a reader, and Guessed that it may be another of the lock's readers.
	Read    bool `json:"read,omitempty"`
	Guessed bool `json:"guessed,omitempty"`
	Waiters int  `json:"waiters"`
	// Waiter is where the first of them waits.
	Waiter        []Frame `json:"waiter"`
	WaitedSeconds float64 `json:"waited_seconds"`
}

// HeldLocks returns the locks that have waiters, the longest queue first.
func HeldLocks() []HeldLock {
	type line struct {
		first waiter
		count int
	}
	var lines map[*Holder]line
	waiting.each(func(w *waiter) {
		l := lines[w.holder]
		if l.count == 0 || w.since < l.first.since {
			l.first = *w
		}
		l.count++
		if lines == nil {
			lines = map[*Holder]line{}
		}
		lines[w.holder] = l
	})
	var locks []HeldLock
	for _, l := range lines {
		if lock, ok := l.first.held(); ok {
			lock.Waiters = l.count
			locks = append(locks, lock)
		}
	}
	slices.SortFunc(locks, func(a, b HeldLock) int {
		return cmp.Or(b.Waiters-a.Waiters, cmp.Compare(b.HeldSeconds, a.HeldSeconds))
	})
	return locks[:min(len(locks), maxLocks)]
}

func (w *waiter) held() (HeldLock, bool) {
	var site Site
	since := time.Duration(w.holder.since.Load())
	for i := range site {
		site[i] = w.holder.site[i].Load()
	}
	if since != time.Duration(w.holder.since.Load()) {
		return HeldLock{}, false // it changed hands as we read
	}
	var lock HeldLock
	if r := w.readers; since == 0 && r != nil {
		r.mu.Lock()
		if len(r.sites) > 0 {
			oldest := slices.MinFunc(r.sites, func(a, b readSite) int { return cmp.Compare(a.since, b.since) })
			site, since, lock.Read, lock.Guessed = oldest.site, oldest.since, true, r.guessed
		}
		r.mu.Unlock()
	}
	now := clock()
	lock.Holder, lock.HeldSeconds = site.frames(), (now - since).Seconds()
	lock.Waiter, lock.WaitedSeconds = w.site.frames(), (now - w.since).Seconds()
	return lock, since != 0
}
