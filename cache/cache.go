// Package cache holds millions of byte entries that the garbage collector never sees.
//
// Keys, values and the index live in memory mapped from the operating system, and [Config.MaxBytes] bounds all of it.
// A full cache keeps what is popular (S3-FIFO). [Cache.Load] fills it without stampedes, and [Typed] stores values of
// any type through a codec.
package cache

import (
	"cmp"
	"errors"
	"fmt"
	"hash/maphash"
	"math"
	"math/bits"
	"sync"
	"sync/atomic"
	"time"
)

var (
	// ErrClosed is returned by calls on a closed cache.
	ErrClosed = errors.New("cache: closed")
	// ErrTooLarge is wrapped by the error for a key over 65,535 bytes, and for an entry whose key and value together
	// exceed a quarter of MaxBytes or 512 MiB.
	ErrTooLarge = errors.New("cache: entry too large")
)

const (
	defaultMaxBytes = 64 << 20
	minMaxBytes     = 1 << 20
	maxMaxBytes     = 1 << (addrBits + alignBits) // what an index slot can address
	maxKeyBytes     = 1<<keyBits - 1
	maxEntryBytes   = 512 << 20

	minShards     = 4 // a growing index exists twice for a moment, so one shard's must be small beside the whole
	maxShards     = 128
	minShardBytes = 64 << 10 // any less would go mostly to the index and to half-filled pages

	defaultJitter      = 0.1
	defaultLoadTimeout = time.Minute
)

// Config sets up a [Cache]. The zero value is a cache of 64 MiB whose entries do not expire.
type Config struct {
	// MaxBytes bounds the memory of the cache, index included: from 1 MiB to 256 GiB, and 64 MiB if zero.
	// Memory is taken as the cache fills.
	MaxBytes int64
	// TTL is how long an entry from Set or Load may be served. Zero means until it is evicted.
	TTL time.Duration
	// Jitter is the largest share by which Load shortens an entry's TTL at random, so that entries loaded together do
	// not expire together. It is at most 0.5. Zero means 0.1, and a negative value means none.
	Jitter float64
	// RefreshAhead is how long before an entry expires Load starts to reload it in the background. It must be less than
	// the shortest jittered TTL. Zero means a fifth of TTL, and a negative value means never.
	RefreshAhead time.Duration
	// LoadTimeout bounds one load, which no caller's deadline does. Zero means a minute, and a negative value no bound.
	LoadTimeout time.Duration
}

func (cfg Config) withDefaults() (Config, error) {
	cfg.MaxBytes = cmp.Or(cfg.MaxBytes, defaultMaxBytes)
	cfg.Jitter = max(cmp.Or(cfg.Jitter, defaultJitter), 0)
	cfg.RefreshAhead = max(cmp.Or(cfg.RefreshAhead, cfg.TTL/5), 0)
	cfg.LoadTimeout = cmp.Or(cfg.LoadTimeout, defaultLoadTimeout)
	switch {
	case cfg.TTL < 0:
		return cfg, fmt.Errorf("cache: TTL is %v; use 0 for entries that do not expire", cfg.TTL)
	case cfg.Jitter > 0.5 || math.IsNaN(cfg.Jitter):
		return cfg, fmt.Errorf("cache: Jitter is %v; it is a share of the TTL, at most 0.5", cfg.Jitter)
	case cfg.RefreshAhead > 0 && float64(cfg.RefreshAhead) >= float64(cfg.TTL)*(1-cfg.Jitter):
		return cfg, fmt.Errorf("cache: RefreshAhead is %v; it must be less than TTL (%v) less its jitter", cfg.RefreshAhead, cfg.TTL)
	}
	return cfg, checkSize(cfg.MaxBytes, minMaxBytes)
}

func checkSize(maxBytes, least int64) error {
	if maxBytes < least || maxBytes > maxMaxBytes {
		return fmt.Errorf("cache: MaxBytes is %d; it counts bytes, and must be from %d MiB to %d GiB",
			maxBytes, least>>20, int64(maxMaxBytes)>>30)
	}
	return nil
}

// Cache maps string keys to byte values. It copies on the way in and on the way out, and is safe for concurrent use.
// Make one with [New].
type Cache struct {
	cfg      Config
	seed     maphash.Seed
	epoch    time.Time
	shards   []shard
	gauges   []gauge // two a shard, side by side so that choosing a victim reads few cache lines
	pool     *pool
	maxBytes atomic.Int64

	// Locks are taken in the order layout, large, shard, pool, and never two shards at once.
	layout sync.RWMutex // read-held by whoever holds pages that no shard owns; Resize and Close hold it to unmap
	large  sync.Mutex   // two callers that each gathered half of the pages they need would wait for ever
	closed bool         // guarded by layout
}

// New returns an empty cache. Close it to give its memory back at once; otherwise that happens some time after it
// becomes unreachable.
func New(cfg Config) (*Cache, error) {
	cfg, err := cfg.withDefaults()
	if err != nil {
		return nil, err
	}
	n := min(max(1<<(bits.Len64(uint64(cfg.MaxBytes>>20))-1), minShards), maxShards)
	c := &Cache{
		cfg:    cfg,
		seed:   maphash.MakeSeed(),
		epoch:  time.Now(),
		shards: make([]shard, n),
		gauges: make([]gauge, 2*n),
		pool:   newPool(),
	}
	for i := range c.shards {
		s := &c.shards[i]
		s.pool, s.index.mem, s.seed = c.pool, c.pool.mem, c.seed
		s.queues[small].gauge, s.queues[main].gauge = &c.gauges[2*i+small], &c.gauges[2*i+main]
	}
	c.maxBytes.Store(cfg.MaxBytes)
	c.pool.setLimit(c.pagesFor(cfg.MaxBytes))
	return c, nil
}

// Get appends the value of key to dst and returns the result. On a miss it returns dst and false.
// It allocates only if dst is too short.
func (c *Cache) Get(dst []byte, key string) ([]byte, bool) {
	s, hash := c.shardOf(key)
	s.mu.Lock()
	dst, _, ok := s.get(dst, key, hash, c.epoch)
	s.mu.Unlock()
	return dst, ok
}

// Set stores a copy of value under key, for [Config.TTL]. If it returns an error, key has no value any more.
func (c *Cache) Set(key string, value []byte) error {
	return c.put(&write{key: key, value: value, expiry: c.expiryIn(c.cfg.TTL), refreshable: true})
}

// SetTTL is like [Cache.Set] with a TTL for this entry, which Load does not refresh ahead.
// With a ttl of zero the entry does not expire. With a negative one it has expired already, so key is deleted.
func (c *Cache) SetTTL(key string, value []byte, ttl time.Duration) error {
	return c.put(&write{key: key, value: value, expiry: c.expiryIn(ttl), gone: ttl < 0})
}

// Delete removes key, and reports whether it had a value. A load of key that is in flight will not be stored.
func (c *Cache) Delete(key string) bool {
	s, hash := c.shardOf(key)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.supersede(key)
	slot, at, ok := s.find(key, hash)
	if !ok {
		return false
	}
	live := !s.pool.mem.header(at).expired(c.epoch)
	s.remove(slot, at)
	return live
}

// Close gives the memory back and cancels the loads in flight, without waiting for their functions to return.
// From then on Get misses, and the calls that return an error return [ErrClosed]. Closing again does nothing.
func (c *Cache) Close() error {
	c.layout.Lock()
	defer c.layout.Unlock()
	if c.closed {
		return nil
	}
	c.closed = true
	for i := range c.shards {
		c.shards[i].close()
	}
	return c.pool.close()
}

func (c *Cache) shardOf(key string) (*shard, uint64) {
	hash := maphash.String(c.seed, key)
	return &c.shards[hash&uint64(len(c.shards)-1)], hash
}

// expiryIn returns the time since the epoch at which an entry written now expires.
func (c *Cache) expiryIn(ttl time.Duration) time.Duration {
	if ttl <= 0 {
		return never
	}
	now := time.Since(c.epoch)
	return now + min(ttl, never-now)
}

// Stats is a snapshot of a cache's counters, which only grow, and of its size.
type Stats struct {
	Hits        uint64 // calls of Get and Load that found a value
	Misses      uint64 // calls of Get and Load that found none
	Sets        uint64 // values stored, by Load too
	Refused     uint64 // values not stored, because they were too large or the system had no memory
	Evictions   uint64 // entries dropped to make room
	Expirations uint64 // entries dropped because they had expired
	Loads       uint64 // calls of a load function, refreshes included
	LoadErrors  uint64 // loads that failed, panicked, timed out or were abandoned
	Refreshes   uint64 // loads started while the old value was still served

	Entries  int64 // entries held, including expired ones that nothing has come across yet
	Bytes    int64 // memory taken from the system
	MaxBytes int64 // the bound on Bytes
}

// Stats returns the current figures. It takes a few microseconds, however many entries there are.
func (c *Cache) Stats() Stats {
	sum := Stats{MaxBytes: c.maxBytes.Load(), Bytes: c.pool.resident()}
	for i := range c.shards {
		s := &c.shards[i]
		s.mu.Lock()
		sum.Hits += s.hits
		sum.Misses += s.misses
		sum.Sets += s.sets
		sum.Refused += s.refused
		sum.Evictions += s.evictions
		sum.Expirations += s.expirations
		sum.Loads += s.loads
		sum.LoadErrors += s.loadErrors
		sum.Refreshes += s.refreshes
		sum.Entries += int64(s.index.count)
		s.mu.Unlock()
	}
	return sum
}
