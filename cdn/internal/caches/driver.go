package caches

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"

	"github.com/culprit-go/culprit/cdn/internal/target"
)

// pingHost is answered by the sample configurations themselves.
const pingHost = "refreshd.invalid"

var pingRequest = request{method: http.MethodGet, host: pingHost, path: "/"}

// backend is what differs from one cache to the next.
type backend interface {
	// purge is given only valid targets.
	purge(ctx context.Context, t target.Target) error
	flush(ctx context.Context) error
	// settle waits until earlier purges can no longer affect what is stored from now on.
	settle(ctx context.Context) error
	// ready says why a cache that answers is not yet fit to serve or to be purged.
	ready(ctx context.Context) error
	traits() traits
	close()
}

type traits struct {
	concurrency int
	// oneVariant says that the operator has promised that no response varies.
	oneVariant bool
	// urlAdvice and patternAdvice say where to look when a purge leaves its object in place.
	urlAdvice, patternAdvice string
}

// stateless completes a backend that holds nothing and whose purges end when they return.
type stateless struct{}

func (stateless) settle(context.Context) error { return nil }
func (stateless) ready(context.Context) error  { return nil }
func (stateless) close()                       {}

// driver is the Cache for every kind.
type driver struct {
	config  Config
	client  *client
	backend backend

	checking sync.Mutex
}

func (d *driver) Purge(ctx context.Context, t target.Target) error {
	// Targets arrive over the network, and their bytes go into a request as they are.
	if err := t.Validate(); err != nil {
		return fmt.Errorf("%w: %w", ErrUnsupported, err)
	}
	return d.backend.purge(ctx, t)
}

func (d *driver) Flush(ctx context.Context) error { return d.backend.flush(ctx) }

func (d *driver) Concurrency() int { return d.backend.traits().concurrency }

func (d *driver) Close() error {
	d.backend.close()
	d.client.close()
	return nil
}

func (d *driver) Ping(ctx context.Context) error {
	_, err := d.client.do(ctx, pingRequest)
	if err == nil {
		err = d.backend.ready(ctx)
	}
	if err != nil && !errors.Is(err, ErrDown) && !errors.Is(err, context.Canceled) {
		return fmt.Errorf("%w: %w", ErrDown, err)
	}
	return err
}

func (d *driver) Prefetch(ctx context.Context, t target.Target) error {
	if t.Kind != target.URL {
		return fmt.Errorf("%w: only a URL can be prefetched, not a prefix or a regex", ErrUnsupported)
	}
	if err := t.Validate(); err != nil {
		return fmt.Errorf("%w: %w", ErrUnsupported, err)
	}
	if err := d.backend.settle(ctx); err != nil {
		return err
	}
	for _, encoding := range d.config.Encodings {
		header := []string{"Accept", "*/*", "Accept-Encoding", encoding}
		r, err := d.client.do(ctx, request{http.MethodGet, t.Host, t.Path, header})
		if err != nil {
			return err
		}
		if err := fetchError(r); err != nil {
			return err
		}
	}
	return nil
}

func fetchError(r reply) error {
	switch {
	case r.code < http.StatusMultipleChoices:
		return nil
	case r.code < http.StatusBadRequest:
		return fmt.Errorf("%w: it redirects (%d) to %.200q; prefetch that instead", ErrContent, r.code, r.header.Get("Location"))
	case r.code >= http.StatusInternalServerError, r.code == http.StatusRequestTimeout, r.code == http.StatusTooEarly,
		r.code == http.StatusTooManyRequests:
		return fmt.Errorf("the fetch got %.100q", r.status)
	}
	return fmt.Errorf("%w: the fetch got %.100q", ErrContent, r.status)
}
