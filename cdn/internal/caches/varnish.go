package caches

import (
	"context"
	"net/http"

	"github.com/culprit-go/culprit/cdn/internal/target"
)

// varnish purges URLs with PURGE, and patterns with bans.
type varnish struct {
	stateless
	client *client
}

func (v varnish) purge(ctx context.Context, t target.Target) error {
	req := request{method: "PURGE", host: t.Host, path: t.Path}
	if t.Kind != target.URL {
		expression, err := t.Expression()
		if err != nil {
			return err
		}
		req = request{"BAN", t.Host, "/", []string{"Refreshd-Pattern", "^" + expression}}
	}
	_, err := v.client.command(ctx, req, http.StatusOK)
	return err
}

func (v varnish) flush(ctx context.Context) error {
	_, err := v.client.command(ctx, request{method: "FLUSH", host: pingHost, path: "/"}, http.StatusOK)
	return err
}

func (varnish) traits() traits {
	return traits{
		concurrency:   16,
		urlAdvice:     "vcl_recv must return (purge) with the host normalised, and vcl_hash may use only the host and the URL",
		patternAdvice: "vcl_backend_response must store Refreshd-Host and Refreshd-Url with each object",
	}
}
