package relay

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"time"

	"github.com/culprit-go/culprit/cdn/internal/fleet"
)

var errStarting = errors.New("starting")

// Follow watches a source until ctx ends. It passes on each view, and each error in place of one.
func Follow(ctx context.Context, source fleet.Source, log *slog.Logger, each func(*fleet.View, error)) {
	var backoff Backoff
	for tag := ""; ; {
		view, err := source.Watch(ctx, tag)
		if ctx.Err() != nil {
			return
		}
		each(view, err)
		if err != nil {
			if backoff.Failures == 0 {
				log.Warn("no upstream answers; trying again", "error", err)
			}
			tag = ""
			backoff.Sleep(ctx)
			continue
		}
		if backoff.Failures > 0 {
			log.Info("upstream answers again")
		}
		tag, backoff = view.Tag, Backoff{}
	}
}

// Backoff spaces the attempts at something that fails. The zero value has seen no failure.
type Backoff struct{ Failures int }

// Sleep counts a failure and waits, up to a second, with jitter so that a fleet does not return in step.
func (b *Backoff) Sleep(ctx context.Context) {
	wait := min(25*time.Millisecond<<min(b.Failures, 6), time.Second)
	b.Failures++
	select {
	case <-time.After(wait/2 + rand.N(wait/2)):
	case <-ctx.Done():
	}
}
