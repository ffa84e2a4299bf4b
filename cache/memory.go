package cache

import (
	"encoding/binary"
	"errors"
	"slices"
	"sync/atomic"
	"unsafe"
)

// All memory is cut into pages of one size, for entries and the index alike. It therefore cannot fragment, and the
// bound on it is a count of pages.
const (
	pageBits   = 12
	pageSize   = 1 << pageBits
	pageHeader = 8 // the next page of the list, and a stamp that orders pages by age
	pageRoom   = pageSize - pageHeader

	chunkBits  = 25 // address space is mapped 32 MiB at a time, and costs nothing until it is written
	chunkSize  = 1 << chunkBits
	chunkPages = chunkSize / pageSize
	hugeSize   = 2 << 20
	hugePages  = hugeSize / pageSize
)

type (
	pageID uint32
	page   [pageSize]byte
)

func (p *page) next() pageID      { return pageID(binary.LittleEndian.Uint32(p[:])) }
func (p *page) setNext(id pageID) { binary.LittleEndian.PutUint32(p[:], uint32(id)) }
func (p *page) stamp() uint32     { return binary.LittleEndian.Uint32(p[4:]) }
func (p *page) setStamp(n uint32) { binary.LittleEndian.PutUint32(p[4:], n) }

// position is a place in a list of pages. off may be pageSize, at the end of a page.
type position struct {
	page pageID
	off  int
}

// memory is the mapped address space. Readers take no lock; the pool's lock orders the changes.
type memory struct {
	chunks atomic.Pointer[[]*[chunkPages]page]
	mapped [][]byte // the same chunks, as the system returned them
}

func (m *memory) page(id pageID) *page {
	return &(*m.chunks.Load())[id/chunkPages][id%chunkPages]
}

// grow maps one more chunk.
func (m *memory) grow() error {
	b, err := mapChunk()
	if err != nil {
		return err
	}
	m.mapped = append(m.mapped, b)
	chunks := append(slices.Clone(*m.chunks.Load()), (*[chunkPages]page)(unsafe.Pointer(&b[0])))
	m.chunks.Store(&chunks)
	return nil
}

// truncate gives back every page from the nth on.
func (m *memory) truncate(n int) error {
	keep := min((n+chunkPages-1)/chunkPages, len(m.mapped))
	chunks := (*m.chunks.Load())[:keep]
	m.chunks.Store(&chunks)
	var err error
	for _, b := range m.mapped[keep:] {
		err = errors.Join(err, unmapChunk(b))
	}
	m.mapped = m.mapped[:keep]
	if n < keep*chunkPages {
		err = errors.Join(err, discard(m.mapped[keep-1], n%chunkPages*pageSize))
	}
	return err
}

// span returns up to n bytes from at, as many as lie in one page, and the position after them.
func (m *memory) span(at position, n int) ([]byte, position) {
	p := m.page(at.page)
	if at.off == pageSize {
		at = position{p.next(), pageHeader}
		p = m.page(at.page)
	}
	end := min(at.off+n, pageSize)
	return p[at.off:end], position{at.page, end}
}

func (m *memory) skip(at position, n int) position {
	for at.off+n > pageSize {
		n -= pageSize - at.off
		at = position{m.page(at.page).next(), pageHeader}
	}
	return position{at.page, at.off + n}
}

func (m *memory) equal(at position, s string) bool {
	for len(s) > 0 {
		var b []byte
		if b, at = m.span(at, len(s)); string(b) != s[:len(b)] {
			return false
		}
		s = s[len(b):]
	}
	return true
}

func (m *memory) appendTo(dst []byte, at position, n int) []byte {
	dst = slices.Grow(dst, n)
	for n > 0 {
		var b []byte
		b, at = m.span(at, n)
		dst = append(dst, b...)
		n -= len(b)
	}
	return dst
}

// store copies src to at, and returns the position after it.
func store[S string | []byte](m *memory, at position, src S) position {
	for len(src) > 0 {
		var b []byte
		b, at = m.span(at, len(src))
		src = src[copy(b, src):]
	}
	return at
}

// pageList is a stack of unused pages, linked through their headers.
type pageList struct {
	top pageID
	n   int
}

func (l *pageList) push(m *memory, id pageID) {
	m.page(id).setNext(l.top)
	l.top = id
	l.n++
}

func (l *pageList) pop(m *memory) pageID {
	if l.n == 0 {
		panic("cache: a page was used that had not been reserved")
	}
	id := l.top
	l.top = m.page(id).next()
	l.n--
	return id
}
