// Package caches drives the caches that an agent stands beside.
package caches

import (
	"context"
	"errors"

	"github.com/culprit-go/culprit/cdn/internal/target"
)

// Cache is one running cache. Its methods are safe for concurrent use, and return soon after their context ends.
type Cache interface {
	// Purge removes every stored variant of whatever t matches. Once it has returned nil, no request gets a copy that was
	// wholly stored before the call. An absent object is no error. Calls that overlap may share their work.
	Purge(ctx context.Context, t target.Target) error
	// Prefetch fetches a URL through the cache, whole, once for each configured encoding.
	Prefetch(ctx context.Context, t target.Target) error
	// Flush removes everything.
	Flush(ctx context.Context) error
	// Ping says whether the cache answers at all. It is cheap, and reaches no origin.
	Ping(ctx context.Context) error
	// Check proves by fetch, purge, fetch that purges work. Its error says what to correct.
	Check(ctx context.Context) error
	// Concurrency is how many Purge calls at once get the most out of this cache.
	Concurrency() int
	Close() error
}

// Errors of a Cache wrap one of these where it applies. Any other error concerns one target, and is worth a retry.
var (
	// ErrDown says that the cache cannot be reached, whatever the target.
	ErrDown = errors.New("the cache is down")
	// ErrUnsupported says that this cache, as it is set up, can never do that.
	ErrUnsupported = errors.New("unsupported")
	// ErrContent says that the origin refused a prefetch for good, as with a 404.
	ErrContent = errors.New("the origin has no such content")
)
