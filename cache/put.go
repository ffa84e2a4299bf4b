package cache

import (
	"fmt"
	"runtime"
)

// put stores w, and evicts if it must.
func (c *Cache) put(w *write) error {
	s, hash := c.shardOf(w.key)
	var spare pageList
	need, err := c.tryPut(s, w, hash, &spare, nil)
	if need == 0 {
		return err
	}
	return c.makeRoomAndPut(s, w, hash, need)
}

func (c *Cache) makeRoomAndPut(s *shard, w *write, hash uint64, need int) (err error) {
	var spare pageList
	c.layout.RLock()
	defer c.layout.RUnlock()
	for need > 0 {
		// While this call waited the cache may have closed, or shrunk so far that the pages will never be there.
		var failed error
		if !c.closed && c.checkFits(w) == nil && need <= c.pagesFor(c.maxBytes.Load())/2 {
			failed = c.gather(&spare, need)
		}
		need, err = c.tryPut(s, w, hash, &spare, failed)
	}
	return err
}

// tryPut stores or refuses w, or else returns how many pages it needs. It leaves spare empty.
// If failed is not nil, it refuses w with that error.
func (c *Cache) tryPut(s *shard, w *write, hash uint64, spare *pageList, failed error) (need int, err error) {
	s.mu.Lock()
	need, err = c.apply(s, w, hash, spare, failed)
	if spare.n > 0 {
		s.pool.give(spare)
	}
	s.mu.Unlock()
	return need, err
}

func (c *Cache) apply(s *shard, w *write, hash uint64, spare *pageList, failed error) (need int, err error) {
	switch {
	case s.closed:
		return 0, ErrClosed
	case w.from != nil && s.flights[w.key] != w.from:
		return 0, nil
	}
	if err = failed; err == nil {
		err = c.checkFits(w)
	}
	if err == nil && !w.gone {
		if need, err = s.set(w, hash, spare); err == nil && need > 0 {
			return need, nil
		}
	}
	s.supersede(w.key)
	switch {
	case err != nil:
		s.refused++
		s.delete(w.key, hash)
	case w.gone:
		s.delete(w.key, hash)
	default:
		s.sets++
	}
	return 0, err
}

func (c *Cache) checkFits(w *write) error {
	if len(w.key) > maxKeyBytes {
		return fmt.Errorf("%w: the key has %d bytes, and the limit is %d", ErrTooLarge, len(w.key), maxKeyBytes)
	}
	size, limit := int64(len(w.key))+int64(len(w.value)), min(c.maxBytes.Load()/4, maxEntryBytes)
	if size > limit {
		return fmt.Errorf("%w: key and value have %d bytes, and the limit is %d (a quarter of MaxBytes, at most 512 MiB)",
			ErrTooLarge, size, limit)
	}
	return nil
}

// gather fills spare with n pages.
func (c *Cache) gather(spare *pageList, n int) error {
	least := n
	if n > sweepPages {
		// One sweep will not free that many, and small writes would use up each sweep's pages before the next.
		c.large.Lock()
		defer c.large.Unlock()
		least = 1
	}
	for e := (evictor{Cache: c}); ; {
		if err := c.pool.take(spare, least, n-spare.n); err != nil || spare.n == n {
			return err
		}
		if !e.step() {
			runtime.Gosched() // other writes hold the pages, and are about to use them
		}
	}
}
