package cache

import "unsafe"

// Resize changes MaxBytes. Shrinking evicts what no longer fits, the least popular first, and gives the memory back to
// the system before it returns. Meanwhile reads go on, and writes that need room wait.
//
// The range is that of [Config.MaxBytes], except that a cache that began larger than 16 MiB may not go below a
// sixteenth of that size or 8 MiB, whichever is less.
func (c *Cache) Resize(maxBytes int64) error {
	c.layout.Lock()
	defer c.layout.Unlock()
	if c.closed {
		return ErrClosed
	}
	if err := checkSize(maxBytes, max(int64(len(c.shards))*minShardBytes, minMaxBytes)); err != nil {
		return err
	}
	limit := c.pagesFor(maxBytes)
	if maxBytes >= c.maxBytes.Load() {
		c.maxBytes.Store(maxBytes)
		c.pool.setLimit(limit)
		return nil
	}

	c.pool.freeze(true)
	defer c.pool.freeze(false)
	for e := (evictor{Cache: c}); c.pool.inUse() > limit-reserveFor(limit); {
		if !e.step() {
			c.shrinkIndexes()
		}
		e.fruitless = 0 // keeping the popular entries matters more here than a quick return
	}
	c.pool.setLimit(limit)
	for i := range c.shards {
		c.shards[i].vacate(pageID(limit))
	}
	c.maxBytes.Store(maxBytes)
	return c.pool.trim()
}

// shrinkIndexes is for empty queues, whose indexes no sweep will come to shrink.
func (c *Cache) shrinkIndexes() {
	for i := range c.shards {
		c.shards[i].sweep(small, keepAll, 0)
	}
}

// pagesFor returns how many pages fit in maxBytes beside what the cache keeps on the Go heap: the shards, and the lists
// of index pages, which take at most a thousandth.
func (c *Cache) pagesFor(maxBytes int64) int {
	heap := int64(len(c.shards))*int64(unsafe.Sizeof(shard{})+2*unsafe.Sizeof(gauge{})) + maxBytes/1024 + pageSize
	return int((maxBytes - heap) / pageSize)
}

// vacate moves the shard's pages from limit on to lower ones, so that the end of the memory can be unmapped.
func (s *shard) vacate(limit pageID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	m := s.index.mem
	var left []pageID
	// move leaves the new number in the old page's header, for the index to follow.
	move := func(id pageID) pageID {
		if id < limit {
			return id
		}
		var spare pageList
		// This cannot fail: fewer pages than the limit are in use, and all below one that is in use are mapped.
		s.pool.borrow(&spare, 1)
		to := spare.pop(m)
		*m.page(to) = *m.page(id)
		m.page(id).setNext(to)
		left = append(left, id)
		return to
	}

	for i, id := range s.index.pages {
		s.index.pages[i] = move(id)
	}
	for i := range s.queues {
		q := &s.queues[i]
		if q.pages == 0 {
			continue
		}
		q.head.page = move(q.head.page)
		q.tail.page = q.head.page
		for range q.pages - 1 {
			p := m.page(q.tail.page)
			q.tail.page = move(p.next())
			p.setNext(q.tail.page)
		}
	}
	for i := range s.index.slots {
		slot := s.index.at(i)
		if at := slot.position(); at.page >= limit {
			s.index.set(i, makeSlot(uint64(slot), position{m.page(at.page).next(), at.off}))
		}
	}

	var vacated pageList
	for _, id := range left {
		vacated.push(m, id)
	}
	s.pool.give(&vacated)
}
