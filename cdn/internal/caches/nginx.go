package caches

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"slices"
	"time"

	"github.com/culprit-go/culprit/cdn/internal/target"
)

// drainEvery empties the kernel's queue of file events (16,384 by default) before a busy nginx can fill it.
const drainEvery = 100 * time.Millisecond

func openNginx(c Config, cl *client) backend {
	if c.Dir == "" {
		return nginxModule{client: cl, singleVariant: c.SingleVariant}
	}
	n := &nginxFiles{index: newFileIndex(c.Dir)}
	n.batches = startBatcher(drainEvery, n.run)
	return n
}

// nginxFiles purges by deleting cache files, which is the only way to reach every variant and slice.
type nginxFiles struct {
	stateless
	index   *fileIndex
	batches *batcher[*target.Target] // nil for a flush
}

func (n *nginxFiles) purge(ctx context.Context, t target.Target) error {
	return n.batches.submit(ctx, &t)
}
func (n *nginxFiles) flush(ctx context.Context) error { return n.batches.submit(ctx, nil) }

func (n *nginxFiles) run(ctx context.Context, jobs []*target.Target) []error {
	if len(jobs) == 0 && !n.index.watching() {
		return nil
	}
	if err := n.index.update(ctx); err != nil {
		return slices.Repeat([]error{unreadable(err)}, len(jobs))
	}
	errs := make([]error, len(jobs))
	for i, t := range jobs {
		if t == nil {
			errs[i] = n.index.removeAll(ctx)
		} else {
			errs[i] = n.index.remove(ctx, *t)
		}
	}
	return errs
}

func (n *nginxFiles) ready(context.Context) error {
	dir, err := os.Open(n.index.root)
	if err != nil {
		return unreadable(err)
	}
	return dir.Close()
}

func unreadable(err error) error {
	return fmt.Errorf("%w: cache.dir must be nginx's proxy_cache_path, and the agent must run as nginx's user: %w", ErrDown, err)
}

func (n *nginxFiles) close() {
	n.batches.stop()
	n.index.reset()
}

func (*nginxFiles) traits() traits {
	const advice = "cache.dir must be the proxy_cache_path in use, proxy_cache_key must be the sample's, " +
		"and open_file_cache must be off"
	return traits{concurrency: 64, urlAdvice: advice, patternAdvice: advice}
}

// nginxModule purges through ngx_cache_purge, which removes the one file that is named after a key.
type nginxModule struct {
	stateless
	client        *client
	singleVariant bool
}

func (n nginxModule) purge(ctx context.Context, t target.Target) error {
	switch {
	case t.Kind != target.URL:
		return fmt.Errorf("%w: nginx purges by prefix or regex only with cache.dir", ErrUnsupported)
	case !n.singleVariant:
		return fmt.Errorf("%w: nginx's PURGE leaves Vary variants and slices behind; set cache.dir, "+
			"or cache.single_variant if there are none", ErrUnsupported)
	}
	// Later forks of the module answer 412 for an absent object.
	_, err := n.client.command(ctx, request{method: "PURGE", host: t.Host, path: t.Path},
		http.StatusOK, http.StatusNotFound, http.StatusPreconditionFailed)
	return err
}

func (nginxModule) flush(context.Context) error {
	return fmt.Errorf("%w: nginx flushes only with cache.dir", ErrUnsupported)
}

func (nginxModule) traits() traits {
	return traits{
		concurrency: 16,
		oneVariant:  true,
		urlAdvice:   "the key in proxy_cache_purge must equal proxy_cache_key, and nothing may be sliced",
	}
}
