package cache

import (
	"math"
	"time"
)

const (
	// sweepPages is how much of a queue one sweep passes at most: enough to pay for the choice of the queue, and few
	// enough to hold the shard's lock for only microseconds.
	sweepPages = 4
	// smallShare is the part of the entries' memory above which the small queues give up theirs first.
	smallShare = 10
	// wasteShare is the part of the entries' memory that dead entries may take before nothing live is evicted.
	// Compacting sooner would copy more than seven bytes for each one gained.
	wasteShare = 8
	// patience bounds the sweeps in a row that spare everything. When all entries have been read lately, a write would
	// otherwise wait for the whole cache to be copied.
	patience = 128
)

// A policy says which live entries a sweep keeps.
type policy int

const (
	keepAll policy = iota
	keepUsed
	keepNone
)

// evictor frees pages for one caller.
type evictor struct {
	*Cache
	fruitless int
}

// step sweeps one queue. It returns false if all are empty.
func (e *evictor) step() bool {
	now := time.Since(e.epoch)
	i, keep := victim(e.gauges, e.pool.clock.Load(), now)
	if i < 0 {
		return false
	}
	if keep == keepUsed && e.fruitless >= patience {
		keep = keepNone
	}
	if freed := e.shards[i/2].sweep(i%2, keep, now); freed && keep != keepNone {
		e.fruitless = 0
	} else if keep != keepAll {
		e.fruitless++
	}
	return true
}

// victim chooses the queue to sweep, or -1. Going by the age of pages makes all shards' queues act as one pair.
func victim(gauges []gauge, clock uint32, now time.Duration) (int, policy) {
	var (
		pages, age       [2]int64
		oldest           = [2]int{-1, -1}
		waste            int64
		dirtiest         int
		dirtyKiB, dirtyN int64 = 0, 1
	)
	for i := range gauges {
		g, queue := &gauges[i], i%2
		n, w := int64(g.pages.Load()), g.wasteKiB.Load()
		if n == 0 {
			continue
		}
		if queue == main && time.Duration(g.expiry.Load()) <= now {
			return i, keepAll // nothing else would ever push expired entries out of a main queue that does not grow
		}
		pages[queue] += n
		waste += w
		if w*dirtyN > dirtyKiB*n {
			dirtiest, dirtyKiB, dirtyN = i, w, n
		}
		// The difference is signed because a page may have been stamped since the clock was read.
		a := int64(int32(clock - g.stamp.Load()))
		if g.sweeping.Load() {
			a = math.MinInt32 // or all writers would queue for one shard's lock
		}
		if oldest[queue] < 0 || a > age[queue] {
			oldest[queue], age[queue] = i, a
		}
	}
	total := pages[small] + pages[main]
	switch {
	case waste<<10*wasteShare > total*pageSize:
		return dirtiest, keepAll
	case pages[small]*smallShare > total:
		return oldest[small], keepUsed
	default:
		return oldest[main], keepUsed
	}
}

// sweep passes the first pages of a queue, dropping entries or moving them to a tail.
// It reports whether it dropped as much as a quarter of a page.
func (s *shard) sweep(queue int, keep policy, now time.Duration) bool {
	q, dropped := &s.queues[queue], 0
	q.gauge.sweeping.Store(true)
	defer q.gauge.sweeping.Store(false)
	s.mu.Lock()
	defer s.mu.Unlock()
	var spare pageList
	// A short queue is swept a page at a time, or its newest entries would have had no time to be read.
	for left, warm := min(q.pages/16+1, sweepPages), 0; left > 0 && q.pages > 0; {
		if warm != left {
			s.prefetch(q)
			warm = left
		}
		h := s.index.mem.header(q.head)
		size := h.size()
		to := s.judge(h, queue, keep, now, &spare)
		if to == nil {
			dropped += size
		}
		left -= q.shift(s.pool, to, &spare)
	}
	if n := s.index.fit(s.index.count); n > 0 && s.pool.borrow(&spare, n) {
		s.index.rebuild(n, &spare)
	}
	s.queues[small].publish(s.index.mem)
	s.queues[main].publish(s.index.mem)
	s.pool.give(&spare)
	return dropped >= pageSize/4
}

// prefetch reads the index lines of the entries in the head page. Together their cache misses take the time of a few.
func (s *shard) prefetch(q *queue) {
	var lines [64]*[lineSize]byte
	n := 0
	for at := q.head; at != q.tail && at.off+headerSize <= pageSize && n < len(lines); n++ {
		lines[n] = s.index.line(s.index.home(s.hashAt(at)))
		at.off += s.index.mem.header(at).size()
	}
	for _, line := range lines[:n] {
		s.fetched += uint64(line[0])
	}
}

// judge decides on h, the head entry of a queue, and updates the index to match.
// It returns the queue that the entry must move to, or nil if it is dropped.
func (s *shard) judge(h *header, queue int, keep policy, now time.Duration, spare *pageList) *queue {
	from := &s.queues[queue]
	if h.has(flagDead) {
		from.waste -= int64(h.size())
		return nil
	}
	hash := s.hashAt(from.head)
	i := s.index.seek(hash, makeSlot(hash, from.head))
	expired := h.expiry() <= now
	wanted := keep == keepAll || keep == keepUsed && h.uses() > 0
	if !expired && wanted && (spare.n > 0 || s.pool.borrow(spare, 1)) {
		if keep == keepUsed {
			h.rank(main, h.uses()-1)
		}
		to := &s.queues[h.queue()]
		s.index.set(i, makeSlot(hash, to.begin(s.pool, spare)))
		return to
	}
	s.index.remove(i)
	if expired {
		s.expirations++
	} else {
		s.evictions++
	}
	if queue == small {
		s.index.addGhost(hash)
	}
	return nil
}
