package cache

import (
	"context"
	"encoding/json"
	"fmt"
	"sync"
	"time"
)

// Codec turns values into bytes and back. It must be safe for concurrent use.
type Codec[V any] interface {
	// Append appends the encoding of value to dst.
	Append(dst []byte, value V) ([]byte, error)
	// Decode returns the value that data encodes. data is reused afterwards, so the value must not refer to it.
	Decode(data []byte) (V, error)
}

// JSON is a [Codec] that uses [encoding/json].
type JSON[V any] struct{}

// Append implements [Codec].
func (JSON[V]) Append(dst []byte, value V) ([]byte, error) {
	data, err := json.Marshal(value)
	return append(dst, data...), err
}

// Decode implements [Codec].
func (JSON[V]) Decode(data []byte) (V, error) {
	var value V
	err := json.Unmarshal(data, &value)
	return value, err
}

// Typed is a view of a [Cache] that stores values of one type. Views of the same cache share its keys.
type Typed[V any] struct {
	cache *Cache
	codec Codec[V]
}

// NewTyped returns a view of c that encodes values with codec.
func NewTyped[V any](c *Cache, codec Codec[V]) *Typed[V] { return &Typed[V]{c, codec} }

// Get returns the value of key, and whether there was one. The error is the codec's.
func (t *Typed[V]) Get(key string) (value V, ok bool, err error) {
	buf := buffers.Get().(*buffer)
	defer buf.release()
	if buf.data, ok = t.cache.Get(buf.data, key); !ok {
		return value, false, nil
	}
	value, err = t.decode(buf.data)
	return value, err == nil, err
}

// Set is like [Cache.Set]. If value cannot be encoded, key has no value any more.
func (t *Typed[V]) Set(key string, value V) error {
	return t.set(key, value, func(data []byte) error { return t.cache.Set(key, data) })
}

// SetTTL is like [Cache.SetTTL]. If value cannot be encoded, key has no value any more.
func (t *Typed[V]) SetTTL(key string, value V, ttl time.Duration) error {
	return t.set(key, value, func(data []byte) error { return t.cache.SetTTL(key, data, ttl) })
}

// Delete is like [Cache.Delete].
func (t *Typed[V]) Delete(key string) bool { return t.cache.Delete(key) }

// Load is like [Cache.Load]. Each caller decodes a value of its own.
func (t *Typed[V]) Load(ctx context.Context, key string, load func(context.Context) (V, error)) (value V, err error) {
	if load == nil {
		return value, errNilLoad
	}
	buf := buffers.Get().(*buffer)
	defer buf.release()
	buf.data, err = t.cache.Load(ctx, buf.data, key, func(ctx context.Context) ([]byte, error) {
		loaded, err := load(ctx)
		if err != nil {
			return nil, err
		}
		return t.encode(nil, loaded)
	})
	if err != nil {
		return value, err
	}
	return t.decode(buf.data)
}

func (t *Typed[V]) set(key string, value V, put func([]byte) error) (err error) {
	buf := buffers.Get().(*buffer)
	defer buf.release()
	if buf.data, err = t.encode(buf.data, value); err != nil {
		t.cache.Delete(key)
		return err
	}
	return put(buf.data)
}

func (t *Typed[V]) encode(dst []byte, value V) ([]byte, error) {
	data, err := t.codec.Append(dst, value)
	if err != nil {
		return dst, fmt.Errorf("cache: encoding a %T: %w", value, err)
	}
	return data, nil
}

func (t *Typed[V]) decode(data []byte) (V, error) {
	value, err := t.codec.Decode(data)
	if err != nil {
		var zero V
		return zero, fmt.Errorf("cache: decoding a %T: %w", zero, err)
	}
	return value, nil
}

type buffer struct{ data []byte }

var buffers = sync.Pool{New: func() any { return new(buffer) }}

// maxPooled keeps one huge value from pinning its buffer for as long as the pool is busy.
const maxPooled = 64 << 10

func (b *buffer) release() {
	if cap(b.data) <= maxPooled {
		b.data = b.data[:0]
		buffers.Put(b)
	}
}
