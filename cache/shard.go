package cache

import (
	"hash/maphash"
	"sync"
	"time"
)

// shard holds the keys whose hashes end in the same bits. Its methods need mu held, unless they take it.
type shard struct {
	// Every call writes these, so they have a line of the processor's cache to themselves.
	mu                                                  sync.Mutex
	hits, misses, sets, refused, evictions, expirations uint64
	fetched                                             uint64 // takes the result of loads that only serve to prefetch, or the compiler would drop them

	// Every call reads these, and few write them.
	index   index
	flights map[string]*flight // loads whose result is still wanted in the cache
	closed  bool

	pool    *pool
	queues  [2]queue
	seed    maphash.Seed
	running map[*flight]struct{} // all loads, so that Close can cancel them

	loads, loadErrors, refreshes uint64
	_                            [32]byte // up to a whole number of lines
}

// find returns the place of key in the index, and its entry. It compares whole keys, so hashes may collide.
func (s *shard) find(key string, hash uint64) (int, position, bool) {
	x := &s.index
	if x.count == 0 {
		return 0, position{}, false
	}
	for i := x.home(hash); ; i = x.after(i) {
		slot := x.at(i)
		if slot == 0 {
			return 0, position{}, false
		}
		if slot.matches(hash) {
			at := slot.position()
			// Asking for the entry's next lines now overlaps their cache misses with the header's.
			p := x.mem.page(at.page)
			s.fetched = uint64(p[min(at.off+lineSize, pageSize-1)] + p[min(at.off+2*lineSize, pageSize-1)])
			if (*header)(p[at.off:]).keyLen() != len(key) {
				continue
			}
			if rest := p[at.off+headerSize:]; len(rest) >= len(key) && string(rest[:len(key)]) == key ||
				len(rest) < len(key) && x.mem.equal(at.key(), key) {
				return i, at, true
			}
		}
	}
}

// get appends the value of key to dst, and counts the use.
func (s *shard) get(dst []byte, key string, hash uint64, epoch time.Time) ([]byte, *header, bool) {
	i, at, ok := s.find(key, hash)
	if !ok {
		s.misses++
		return dst, nil, false
	}
	m := s.index.mem
	entry := m.page(at.page)[at.off:]
	h := (*header)(entry)
	var value []byte
	if h.size() <= len(entry) {
		value = append(dst, entry[headerSize+len(key):][:h.valueLen()]...) //nolint:gocritic // dst is the result of a miss
	} else {
		value = m.appendTo(dst, m.skip(at.key(), len(key)), h.valueLen())
	}
	// The clock is read after the copy, because reading it waits for the loads before it and holds up those after.
	if h.expired(epoch) {
		clear(value[len(dst):])
		s.remove(i, at)
		s.expirations++
		s.misses++
		return dst, nil, false
	}
	if h.uses() < maxUses {
		h.setFields(h.fields() + 1<<usesShift)
	}
	s.hits++
	return value, h, true
}

// remove takes an entry out of the index. Its bytes are reused when the head of its queue reaches them.
func (s *shard) remove(i int, at position) {
	s.index.remove(i)
	s.bury(s.index.mem.header(at))
}

func (s *shard) bury(h *header) {
	h.setFields(h.fields() | flagDead)
	s.queues[h.queue()].addWaste(h.size())
}

func (s *shard) delete(key string, hash uint64) {
	if i, at, ok := s.find(key, hash); ok {
		s.remove(i, at)
	}
}

// supersede keeps a load in flight from overwriting a newer change of key.
func (s *shard) supersede(key string) {
	if len(s.flights) > 0 {
		delete(s.flights, key)
	}
}

// set stores w, with pages from spare or else from the pool. If there are too few it changes nothing, and returns how
// many it needs.
func (s *shard) set(w *write, hash uint64, spare *pageList) (need int, err error) {
	m, size := s.index.mem, entrySize(len(w.key), len(w.value))
	queue, uses, rebuild := small, 0, 0
	i, old, found := s.find(w.key, hash)
	if found {
		entry := m.page(old.page)[old.off:]
		h := (*header)(entry)
		queue, uses = h.queue(), h.uses()
		if h.size() == size {
			w.fill(h, queue, uses)
			if size <= len(entry) {
				copy(entry[headerSize+len(w.key):], w.value)
			} else {
				store(m, m.skip(old.key(), len(w.key)), w.value)
			}
			return 0, nil
		}
	} else {
		rebuild = s.index.fit(s.index.count + 1)
		if s.index.slots > 0 && s.index.hasGhost(hash) {
			queue = main
		}
	}

	q := &s.queues[queue]
	pages := q.pagesFor(size)
	need = pages + rebuild
	if short := need - spare.n; short > 0 {
		if err := s.pool.take(spare, short, short); err != nil || spare.n < need {
			return need, err
		}
	}
	if rebuild > 0 {
		s.index.rebuild(rebuild, spare)
	}
	at := q.begin(s.pool, spare)
	q.claim(s.pool, size, spare)
	w.fill(m.header(at), queue, uses)
	store(m, store(m, at.key(), w.key), w.value)
	if found {
		s.bury(m.header(old))
		s.index.set(i, makeSlot(hash, at))
	} else {
		s.index.insert(makeSlot(hash, at))
	}
	if pages > 0 {
		q.publish(m)
	}
	return 0, nil
}

// hashAt returns the hash of an entry's key.
func (s *shard) hashAt(at position) uint64 {
	m := s.index.mem
	n := m.header(at).keyLen()
	if at = at.key(); at.off+n <= pageSize {
		return maphash.Bytes(s.seed, m.page(at.page)[at.off:at.off+n])
	}
	var h maphash.Hash
	h.SetSeed(s.seed)
	for n > 0 {
		var b []byte
		b, at = m.span(at, n)
		_, _ = h.Write(b) // it cannot fail
		n -= len(b)
	}
	return h.Sum64()
}

func (s *shard) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	s.index = index{mem: s.index.mem}
	for f := range s.running {
		f.cancel(ErrClosed)
	}
}
