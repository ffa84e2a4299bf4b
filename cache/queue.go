package cache

import "sync/atomic"

// The two queues of S3-FIFO. A new entry waits in the small one, and moves to the main one if it is read meanwhile.
const (
	small = iota
	main
)

// queue is a log of entries in a list of pages. Entries join at the tail and leave from the head.
type queue struct {
	head, tail position
	pages      int
	waste      int64 // bytes of dead entries
	gauge      *gauge
}

// gauge is what the choice of a victim needs to know of a queue, readable without the shard's lock.
type gauge struct {
	pages    atomic.Uint32
	stamp    atomic.Uint32 // of the head page
	sweeping atomic.Bool
	wasteKiB atomic.Int64
	expiry   atomic.Int64 // of the head entry
}

func (q *queue) publish(m *memory) {
	q.gauge.pages.Store(uint32(q.pages))
	q.gauge.wasteKiB.Store(q.waste >> 10)
	if q.pages > 0 {
		q.gauge.stamp.Store(m.page(q.head.page).stamp())
		q.gauge.expiry.Store(int64(m.header(q.head).expiry()))
	}
}

func (q *queue) addWaste(n int) {
	before := q.waste
	if q.waste += int64(n); q.waste>>10 != before>>10 {
		q.gauge.wasteKiB.Store(q.waste >> 10)
	}
}

// room returns how many bytes of a new entry the tail page can take.
func (q *queue) room() int {
	if q.pages == 0 || pageSize-q.tail.off < headerSize {
		return 0
	}
	return pageSize - q.tail.off
}

// pagesFor returns how many more pages an entry of the given size needs.
func (q *queue) pagesFor(size int) int { return (max(size-q.room(), 0) + pageRoom - 1) / pageRoom }

// extend moves the tail to a new page.
func (q *queue) extend(p *pool, spare *pageList) {
	id := spare.pop(p.mem)
	p.mem.page(id).setStamp(p.clock.Add(1))
	if q.pages == 0 {
		q.head = position{id, pageHeader}
	} else {
		p.mem.page(q.tail.page).setNext(id)
	}
	q.tail = position{id, pageHeader}
	q.pages++
}

// begin returns where the next entry starts.
func (q *queue) begin(p *pool, spare *pageList) position {
	if q.room() == 0 {
		q.extend(p, spare)
	}
	return q.tail
}

// claim moves the tail on by n bytes.
func (q *queue) claim(p *pool, n int, spare *pageList) {
	for q.tail.off+n > pageSize {
		n -= pageSize - q.tail.off
		q.extend(p, spare)
	}
	q.tail.off += n
}

// dropPage moves the head to the next page, and leaves the old one in spare.
func (q *queue) dropPage(m *memory, spare *pageList) {
	id := q.head.page
	q.head = position{m.page(id).next(), pageHeader}
	q.pages--
	spare.push(m, id)
}

// shift takes the head entry off q and returns how many pages that emptied. If to is not nil, it copies the entry to
// the tail of to, which may be q. Each page is reused as soon as it is copied, so one spare page serves for any size.
func (q *queue) shift(p *pool, to *queue, spare *pageList) (emptied int) {
	for left := p.mem.header(q.head).size(); left > 0; {
		if q.head.off == pageSize {
			q.dropPage(p.mem, spare)
			emptied++
		}
		var b []byte
		b, q.head = p.mem.span(q.head, left)
		left -= len(b)
		if to != nil {
			at := to.tail
			to.claim(p, len(b), spare)
			store(p.mem, at, b)
		}
	}
	if q.head == q.tail || pageSize-q.head.off < headerSize {
		q.dropPage(p.mem, spare)
		emptied++
	}
	return emptied
}
