package cache

import (
	"encoding/binary"
	"math"
	"time"
)

// An entry is a header, the key and the value, padded to a multiple of four bytes.
// The header lies within one page; the rest runs on through as many pages as it needs.
const (
	headerSize = 16
	alignBits  = 2

	never = time.Duration(math.MaxInt64)
)

// header is the expiry, as the time since the cache's epoch, followed by a word of the fields below.
type header [headerSize]byte

const (
	valueBits = 32
	keyBits   = 16

	usesShift = valueBits + keyBits // two bits: reads since eviction last passed
	maxUses   = 3
	tryShift  = usesShift + 2 // three bits: refreshes begun
	maxTries  = 7

	flagMain        = 1 << (tryShift + 3) // in the main queue, not the small one
	flagDead        = flagMain << 1       // no longer in the index
	flagRefreshable = flagMain << 2       // has the cache's own TTL
)

func (m *memory) header(at position) *header { return (*header)(m.page(at.page)[at.off:]) }

func (at position) key() position { return position{at.page, at.off + headerSize} }

func (h *header) expiry() time.Duration { return time.Duration(binary.LittleEndian.Uint64(h[:])) }
func (h *header) fields() uint64        { return binary.LittleEndian.Uint64(h[8:]) }
func (h *header) setFields(f uint64)    { binary.LittleEndian.PutUint64(h[8:], f) }

func (h *header) valueLen() int        { return int(uint32(h.fields())) }
func (h *header) keyLen() int          { return int(uint16(h.fields() >> valueBits)) }
func (h *header) size() int            { return entrySize(h.keyLen(), h.valueLen()) }
func (h *header) uses() int            { return int(h.fields() >> usesShift & maxUses) }
func (h *header) tries() int           { return int(h.fields() >> tryShift & maxTries) }
func (h *header) has(flag uint64) bool { return h.fields()&flag != 0 }

func (h *header) queue() int {
	if h.has(flagMain) {
		return main
	}
	return small
}

// rank sets the queue that the entry is in, and its count of uses.
func (h *header) rank(queue, uses int) {
	h.setFields(h.fields()&^(flagMain|maxUses<<usesShift) | uint64(queue)*flagMain | uint64(uses)<<usesShift)
}

// expired reads the clock only for an entry that can expire.
func (h *header) expired(epoch time.Time) bool {
	return h.expiry() != never && time.Since(epoch) >= h.expiry()
}

func entrySize(keyLen, valueLen int) int {
	const mask = 1<<alignBits - 1
	return (headerSize + keyLen + valueLen + mask) &^ mask
}

// write is a value on its way into the cache.
type write struct {
	key         string
	value       []byte
	expiry      time.Duration
	refreshable bool
	gone        bool    // expired already
	from        *flight // the load that made it, if any
}

func (w *write) fill(h *header, queue, uses int) {
	fields := uint64(len(w.value)) | uint64(len(w.key))<<valueBits
	if w.refreshable {
		fields |= flagRefreshable
	}
	binary.LittleEndian.PutUint64(h[:], uint64(w.expiry))
	h.setFields(fields)
	h.rank(queue, uses)
}
