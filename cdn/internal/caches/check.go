package caches

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/culprit-go/culprit/cdn/internal/target"
)

const (
	// A cache may finish storing a page after it has delivered it, so a page gets several tries to become a hit.
	warmTries = 12
	// warmPause grows with each try, to a little over a second in all.
	warmPause = 20 * time.Millisecond
)

// trial is a page, the ways to ask for it, and the purges that must each remove all of those.
type trial struct {
	purges   []target.Target
	requests []request
	// stored fetches, and says whether the cache had the answer already.
	stored func(context.Context, request) (bool, error)
}

func (d *driver) Check(ctx context.Context) error {
	d.checking.Lock()
	defer d.checking.Unlock()
	if _, err := d.client.command(ctx, pingRequest, http.StatusOK); err != nil {
		return err
	}
	if err := d.backend.ready(ctx); err != nil {
		return err
	}
	if d.config.CanaryListen != "" {
		if err := d.checkOwnPages(ctx); err != nil {
			return err
		}
	}
	if d.config.CanaryURL != "" {
		return d.checkSitePage(ctx)
	}
	return nil
}

func (d *driver) checkOwnPages(ctx context.Context) error {
	oneVariant := d.backend.traits().oneVariant
	origin, err := startCanary(d.config.CanaryListen, d.client, !oneVariant)
	if err != nil {
		return err
	}
	defer origin.stop()
	// The same patterns serve every check, so that each replaces the rule or ban of the one before.
	const path = "/check/page?q=%7e"
	t := trial{
		purges: []target.Target{
			{Kind: target.URL, Host: canaryHost, Path: path},
			{Kind: target.Regex, Host: canaryHost, Path: `^/ch[a-z]+/page\?q=%7e$`},
		},
		requests: []request{
			{http.MethodGet, canaryHost, path, []string{variantHeader, "a"}},
			{http.MethodGet, canaryHost, path, []string{variantHeader, "b"}},
			{http.MethodGet, strings.ToUpper(canaryHost) + ":80", path, []string{variantHeader, "c"}},
		},
		stored: origin.stored,
	}
	if oneVariant {
		t.requests = t.requests[2:]
	}
	return d.try(ctx, t)
}

func (d *driver) checkSitePage(ctx context.Context) error {
	page, err := target.ParseURL(d.config.CanaryURL)
	if err != nil {
		return err
	}
	t := trial{purges: []target.Target{page}, stored: d.saysHit}
	if pattern, err := target.ParsePattern(page.Host, "^"+regexp.QuoteMeta(page.Path)+"$"); err == nil {
		t.purges = append(t.purges, pattern)
	}
	// One request only: a second could be a hit on what the first has just fetched again.
	t.requests = []request{{http.MethodGet, page.Host, page.Path, []string{"Accept-Encoding", d.config.Encodings[0]}}}
	return d.try(ctx, t)
}

func (d *driver) saysHit(ctx context.Context, req request) (bool, error) {
	r, err := d.client.do(ctx, req)
	switch {
	case err != nil:
		return false, err
	case r.code != http.StatusOK:
		return false, fmt.Errorf("cache.canary_url got %q; it must be a page that can be cached", r.status)
	case r.header.Get("X-Cache") == "":
		return false, errors.New("cache.canary_url came without the X-Cache header that the sample configuration adds")
	}
	return r.header.Get("X-Cache") == "HIT", nil
}

func (d *driver) try(ctx context.Context, t trial) error {
	for _, purge := range t.purges {
		if err := d.warm(ctx, t); err != nil {
			return err
		}
		what, advice := "URL", d.backend.traits().urlAdvice
		if purge.Kind != target.URL {
			what, advice = "pattern", d.backend.traits().patternAdvice
		}
		switch err := d.Purge(ctx, purge); {
		case errors.Is(err, ErrUnsupported) && purge.Kind != target.URL:
			continue // tasks that need it fail with that error
		case err != nil:
			return fmt.Errorf("purging by %s: %w", what, err)
		}
		for i, req := range t.requests {
			stored, err := t.stored(ctx, req)
			if err != nil {
				return err
			}
			if stored {
				return fmt.Errorf("%s still serves %s%s (variant %d of %d) after a purge by %s: %s",
					d.config.Kind, req.host, req.path, i+1, len(t.requests), what, advice)
			}
		}
	}
	return nil
}

// warm fetches until the cache holds every variant. Otherwise a miss after the purge would prove nothing.
func (d *driver) warm(ctx context.Context, t trial) error {
	if err := d.backend.settle(ctx); err != nil {
		return err
	}
	for try := range warmTries {
		all := true
		for _, req := range t.requests {
			stored, err := t.stored(ctx, req)
			if err != nil {
				return err
			}
			all = all && stored
		}
		if all {
			return nil
		}
		if err := sleep(ctx, time.Duration(try)*warmPause); err != nil {
			return err
		}
	}
	return fmt.Errorf("%s does not store %s%s, so a purge of it would prove nothing; is caching on for it?",
		d.config.Kind, t.requests[0].host, t.requests[0].path)
}
