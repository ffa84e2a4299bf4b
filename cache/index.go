package cache

import "encoding/binary"

// A slot of the index is the top bits of a key's hash above the entry's address, or zero when empty.
const (
	addrBits = 36
	tagBits  = 64 - addrBits

	// A line of the processor's cache holds seven slots and then four ghosts, so one miss fetches both.
	lineSize      = 64
	slotsPerLine  = 7
	ghostsPerLine = 4
	linesPerPage  = pageSize / lineSize
	slotsPerPage  = slotsPerLine * linesPerPage
)

type slot uint64

func makeSlot(hash uint64, at position) slot {
	return slot(hash>>addrBits<<addrBits | (uint64(at.page)<<pageBits|uint64(at.off))>>alignBits)
}

func (s slot) matches(hash uint64) bool { return (uint64(s)^hash)>>addrBits == 0 }

func (s slot) position() position {
	addr := uint64(s) & (1<<addrBits - 1) << alignBits
	return position{pageID(addr >> pageBits), int(addr % pageSize)}
}

// index is a shard's hash table, with linear probing. Beside the slots it keeps ghosts: fingerprints of the keys that
// were evicted lately, each of which lasts until another takes its place.
type index struct {
	mem   *memory
	slots int
	count int
	pages []pageID
}

// fit returns the number of pages to rebuild the index with so that it holds count entries, or 0 if it should
// stay as it is. Probes get long above three quarters full; a rebuilt index is half full.
func (x *index) fit(count int) int {
	if count > x.slots/4*3 || count < x.slots/8 && x.slots > slotsPerPage {
		return 2*count/slotsPerPage + 1
	}
	return 0
}

// line returns the line that holds slot i.
func (x *index) line(i int) *[lineSize]byte {
	n := uint(i) / slotsPerLine
	return (*[lineSize]byte)(x.mem.page(x.pages[n/linesPerPage])[n%linesPerPage*lineSize:])
}

func (x *index) cell(i int) []byte { return x.line(i)[uint(i)%slotsPerLine*8:] }

func (x *index) at(i int) slot     { return slot(binary.LittleEndian.Uint64(x.cell(i))) }
func (x *index) set(i int, s slot) { binary.LittleEndian.PutUint64(x.cell(i), uint64(s)) }

func (x *index) home(hash uint64) int { return int(hash >> addrBits * uint64(x.slots) >> tagBits) }

func (x *index) after(i int) int {
	if i++; i == x.slots {
		return 0
	}
	return i
}

// seek returns the first place from the home of hash on that holds s.
func (x *index) seek(hash uint64, s slot) int {
	i := x.home(hash)
	for x.at(i) != s {
		i = x.after(i)
	}
	return i
}

func (x *index) insert(s slot) {
	x.set(x.seek(uint64(s), 0), s)
	x.count++
}

// remove empties a slot, and moves back the later ones that a probe would otherwise no longer reach.
func (x *index) remove(hole int) {
	for i := x.after(hole); ; i = x.after(i) {
		s := x.at(i)
		if s == 0 {
			break
		}
		if x.distance(x.home(uint64(s)), i) >= x.distance(hole, i) {
			x.set(hole, s)
			hole = i
		}
	}
	x.set(hole, 0)
	x.count--
}

func (x *index) distance(from, to int) int {
	if to < from {
		return to - from + x.slots
	}
	return to - from
}

// rebuild moves the slots to n pages taken from spare, and leaves the old pages there. It forgets the ghosts.
func (x *index) rebuild(n int, spare *pageList) {
	old := *x
	*x = index{mem: x.mem, slots: n * slotsPerPage, pages: make([]pageID, n)}
	for i := range x.pages {
		x.pages[i] = spare.pop(x.mem)
		clear(x.mem.page(x.pages[i])[:])
	}
	for i := range old.slots {
		if s := old.at(i); s != 0 {
			x.insert(s)
		}
	}
	for _, id := range old.pages {
		spare.push(x.mem, id)
	}
}

// ghost returns the place and the fingerprint of a hash. The lowest bits, which chose the shard, are in neither.
func (x *index) ghost(hash uint64) ([]byte, uint16) {
	return x.line(x.home(hash))[slotsPerLine*8+hash>>24%ghostsPerLine*2:], uint16(hash>>8) | 1
}

func (x *index) addGhost(hash uint64) {
	cell, mark := x.ghost(hash)
	binary.LittleEndian.PutUint16(cell, mark)
}

func (x *index) hasGhost(hash uint64) bool {
	cell, mark := x.ghost(hash)
	return binary.LittleEndian.Uint16(cell) == mark
}
