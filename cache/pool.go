package cache

import (
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
)

// pool hands out the pages that all shards share, so that an entry may be larger than one shard's part of them.
type pool struct {
	mem   *memory
	clock atomic.Uint32 // stamps pages as they join a queue

	mu      sync.Mutex
	free    pageList
	touched int  // pages below this have been handed out before, and are resident
	used    int  // pages handed out now
	limit   int  // no page from this one on is handed out
	reserve int  // pages kept for eviction, which copies the entries that it spares before it frees their page
	frozen  bool // the cache is shrinking, and writes must wait
}

func newPool() *pool {
	p := &pool{mem: new(memory)}
	p.mem.chunks.Store(new([]*[chunkPages]page))
	// Every access is made under the lock of a shard, and the shard keeps the pool reachable.
	runtime.AddCleanup(p, func(m *memory) { _ = m.truncate(0) }, p.mem)
	return p
}

// reserveFor leaves a few pages for each shard that may be evicting at once, but at most 3% of a small cache.
func reserveFor(limit int) int { return min(limit/32, 3*maxShards) }

// take adds from least to most pages to list for a write, or none if fewer than least are left.
func (p *pool) take(list *pageList, least, most int) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	n := min(p.limit-p.reserve-p.used, most)
	if n < least || p.frozen {
		return nil
	}
	return p.handOut(list, n)
}

// borrow adds n pages to list, from the reserve if need be, and reports whether it could.
func (p *pool) borrow(list *pageList, n int) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.free.n+p.limit-p.touched >= n && p.handOut(list, n) == nil
}

func (p *pool) handOut(list *pageList, n int) error {
	for range n {
		if p.free.n == 0 {
			if err := p.touch(); err != nil {
				return err
			}
		}
		list.push(p.mem, p.free.pop(p.mem))
		p.used++
	}
	return nil
}

// touch adds a page that has never been used to the free list.
func (p *pool) touch() error {
	if p.touched == len(p.mem.mapped)*chunkPages {
		if err := p.mem.grow(); err != nil {
			return fmt.Errorf("cache: the system has no more memory to give after %d MiB: %w", p.touched*pageSize>>20, err)
		}
	}
	// The first huge page is left out, so that a cache with a few entries costs a few pages.
	if p.touched%hugePages == 0 && p.touched > 0 && p.touched+hugePages <= p.limit {
		adviseHuge(p.mem.mapped[p.touched/chunkPages][p.touched%chunkPages*pageSize:][:hugeSize], true)
	}
	p.free.push(p.mem, pageID(p.touched))
	p.touched++
	return nil
}

// give takes back all the pages of list.
func (p *pool) give(list *pageList) {
	if list.n == 0 {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.used -= list.n
	p.refile(list)
}

// refile moves to the free list those pages of list that are within the limit, and forgets the others.
func (p *pool) refile(list *pageList) {
	for list.n > 0 {
		if id := list.pop(p.mem); int(id) < p.limit {
			p.free.push(p.mem, id)
		}
	}
}

// setLimit stops the use of pages from the nth on. Those that shards hold remain valid until trim.
func (p *pool) setLimit(n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.limit, p.reserve = n, reserveFor(n)
	if n < p.touched {
		old := p.free
		p.free, p.touched = pageList{}, n
		p.refile(&old)
	}
}

// trim gives the memory beyond the limit back to the system.
func (p *pool) trim() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.mem.truncate(p.limit)
}

func (p *pool) freeze(frozen bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.frozen = frozen
}

func (p *pool) inUse() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.used
}

func (p *pool) resident() int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return int64(p.touched) * pageSize
}

func (p *pool) close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.free, p.touched, p.used, p.limit = pageList{}, 0, 0, 0
	return p.mem.truncate(0)
}
