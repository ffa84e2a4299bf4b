// Package relay carries the fleet protocol: over HTTP, and through the caches that let one upstream serve many readers.
package relay

import (
	"context"
	"sync"
	"time"

	"github.com/culprit-go/culprit/cdn/internal/fleet"
)

// A watch is answered after this long even if nothing changed, which tells both ends that the other is there.
const pollFor = 5 * time.Second

// Feed hands the latest view to any number of watchers. The zero value has none yet.
type Feed struct {
	mu       sync.Mutex
	view     *fleet.View
	err      error
	released bool
	changed  chan struct{}
}

// Set publishes a view, or the error that keeps it from being known.
func (f *Feed) Set(view *fleet.View, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if err == nil && f.view != nil && f.view.Tag == view.Tag {
		return
	}
	f.view, f.err = view, err
	f.announce()
}

// Release ends the watches in progress, and lets no later one wait.
func (f *Feed) Release() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.released = true
	f.announce()
}

func (f *Feed) announce() {
	if f.changed != nil {
		close(f.changed)
		f.changed = nil
	}
}

// Latest returns what was last set.
func (f *Feed) Latest() (*fleet.View, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.view == nil && f.err == nil {
		return nil, errStarting
	}
	return f.view, f.err
}

// Watch implements that of fleet.Source.
func (f *Feed) Watch(ctx context.Context, tag string) (*fleet.View, error) {
	f.mu.Lock()
	wait := !f.released && f.err == nil && (f.view == nil || f.view.Tag == tag)
	if wait && f.changed == nil {
		f.changed = make(chan struct{})
	}
	changed := f.changed
	f.mu.Unlock()
	if wait {
		timer := time.NewTimer(pollFor)
		defer timer.Stop()
		select {
		case <-changed:
		case <-timer.C:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return f.Latest()
}
