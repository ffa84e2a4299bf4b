// Package cache_test compares cache with bigcache, fastcache, freecache and otter, on 16-byte keys and 100-byte values.
package cache_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"time"
	"unsafe"

	"github.com/VictoriaMetrics/fastcache"
	"github.com/allegro/bigcache/v3"
	"github.com/coocood/freecache"
	"github.com/maypok86/otter/v2"

	"github.com/culprit-go/culprit/cache"
)

const (
	keySize   = 16
	valueSize = 100
	million   = 1_000_000
)

// store is a cache under test. get copies the value out, into dst where the cache's API allows.
type store struct {
	get   func(dst, key []byte) ([]byte, bool)
	set   func(key, value []byte)
	close func()
}

// A contender opens a cache with room for so many bytes or, if it counts entries, so many of those.
type contender struct {
	name string
	open func(maxBytes, entries int) store
}

var (
	culprit    = contender{"culprit", func(n, _ int) store { return openCulprit(n, 0) }}
	culpritTTL = contender{"culprit-ttl", func(n, _ int) store { return openCulprit(n, time.Hour) }}
	fast       = contender{"fastcache", openFastcache}
	free       = contender{"freecache", openFreecache}
	big        = contender{"bigcache", openBigcache}
	otters     = contender{"otter", openOtter}
	contenders = []contender{culprit, culpritTTL, fast, free, big, otters}
)

// text spares the caches with string keys a conversion. None of them keeps the key.
func text(b []byte) string { return unsafe.String(&b[0], len(b)) }

func openCulprit(maxBytes int, ttl time.Duration) store {
	c, err := cache.New(cache.Config{MaxBytes: int64(maxBytes), TTL: ttl})
	check(err)
	return store{
		get:   func(dst, key []byte) ([]byte, bool) { return c.Get(dst, text(key)) },
		set:   func(key, value []byte) { check(c.Set(text(key), value)) },
		close: func() { check(c.Close()) },
	}
}

func openFastcache(maxBytes, _ int) store {
	c := fastcache.New(maxBytes)
	return store{get: c.HasGet, set: c.Set, close: c.Reset}
}

func openFreecache(maxBytes, _ int) store {
	c := freecache.NewCache(maxBytes)
	return store{
		get: func(dst, key []byte) ([]byte, bool) {
			value, err := c.GetWithBuf(key, dst)
			return value, err == nil
		},
		set:   func(key, value []byte) { check(c.Set(key, value, 0)) },
		close: func() {},
	}
}

func openBigcache(maxBytes, entries int) store {
	c, err := bigcache.New(context.Background(), bigcache.Config{
		Shards: 1024, LifeWindow: time.Hour, MaxEntriesInWindow: entries, MaxEntrySize: 140, HardMaxCacheSize: maxBytes >> 20,
	})
	check(err)
	return store{
		get: func(_, key []byte) ([]byte, bool) {
			value, err := c.Get(text(key))
			return value, err == nil
		},
		set:   func(key, value []byte) { check(c.Set(text(key), value)) },
		close: func() { check(c.Close()) },
	}
}

func openOtter(_, entries int) store {
	c := otter.Must(&otter.Options[string, []byte]{MaximumSize: entries})
	return store{
		get: func(dst, key []byte) ([]byte, bool) {
			value, ok := c.GetIfPresent(text(key))
			return append(dst, value...), ok
		},
		set:   func(key, value []byte) { c.Set(string(key), bytes.Clone(value)) },
		close: func() { c.StopAllGoroutines() },
	}
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// client makes keys from numbers, so that no table of keys competes for the processor's caches.
type client struct {
	store
	key   [keySize]byte
	value [valueSize]byte
	_     [128]byte // keeps two clients off one cache line
}

func (c *client) keyOf(i uint64) []byte {
	binary.LittleEndian.PutUint64(c.key[:], i)
	binary.LittleEndian.PutUint64(c.key[8:], i*0x9e3779b97f4a7c15)
	return c.key[:]
}

func (c *client) read(i uint64) bool {
	_, ok := c.get(c.value[:0], c.keyOf(i))
	return ok
}

func (c *client) write(i uint64) { c.set(c.keyOf(i), c.value[:]) }

func (c *client) fill(n uint64) {
	for i := range n {
		c.write(i)
	}
}

// held counts entries by probing, because not every cache's own counter is right.
func (c *client) held(keys uint64) (n float64) {
	for i := range keys {
		if c.read(i) {
			n++
		}
	}
	return n
}
