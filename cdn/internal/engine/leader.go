package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/culprit-go/culprit/cdn/internal/fleet"
	"github.com/culprit-go/culprit/cdn/internal/progress"
	"github.com/culprit-go/culprit/cdn/internal/store"
	"github.com/culprit-go/culprit/cdn/internal/task"
)

// campaign takes, renews or drops the lease. Redis elects, and the database fences. Without Redis the database does both,
// so that its loss stops no deadline or callback.
func (e *Engine) campaign(ctx context.Context, holder string) {
	var fence store.Fence
	if elected, err := e.parts.Coord.Elect(ctx, e.settings.Lease); elected || err != nil {
		fence, err = e.parts.Store.Lead(ctx, holder, e.settings.Lease, elected)
		if err != nil && !errors.Is(err, store.ErrFenced) {
			_ = e.failed(ctx, err)
			if elected && ctx.Err() == nil {
				e.parts.Coord.Resign(ctx) // another engine may still reach the database
			}
			return // the fence in hand stays safe to use
		}
	}
	if was := store.Fence(e.fence.Swap(uint64(fence))); fence != 0 && fence != was {
		e.parts.Log.Info("this engine is the leader", "fence", fence)
	} else if fence == 0 && was != 0 {
		e.parts.Log.Info("this engine is no longer the leader")
	}
}

// A duty does some of the leader's work, and reports whether more is due.
type duty func(context.Context, store.Fence) (more bool, err error)

const (
	// This is how late a start time, a deadline or a callback may be.
	timerEvery   = 100 * time.Millisecond
	timersAtOnce = 256
)

// startDuties gives each duty a goroutine, so that a slow one delays no other.
func (e *Engine) startDuties(ctx context.Context) {
	start := func(interval time.Duration, do duty) {
		e.running.Go(func() {
			every(ctx, interval, func() {
				for more := true; more && e.fence.Load() != 0; {
					var err error
					if more, err = do(ctx, store.Fence(e.fence.Load())); err != nil {
						if !errors.Is(err, store.ErrFenced) {
							_ = e.failed(ctx, err)
						}
						return
					}
				}
			})
		})
	}
	start(timerEvery, e.release)
	start(timerEvery, e.expire)
	start(timerEvery, newCallbacks(e).round)
	start(min(10*time.Second, e.settings.Retention/10), e.cleanUp)
	start(e.settings.OfflineAfter/5, e.watchNodes())
}

func (e *Engine) release(ctx context.Context, fence store.Fence) (bool, error) {
	due, err := e.parts.Store.Due(ctx, store.Start, timersAtOnce)
	if err != nil || len(due) == 0 {
		return false, err
	}
	defer e.changed()
	return len(due) == timersAtOnce, e.parts.Store.Release(ctx, fence, due)
}

func (e *Engine) expire(ctx context.Context, fence store.Fence) (bool, error) {
	due, err := e.parts.Store.Due(ctx, store.Deadline, timersAtOnce)
	if err != nil || len(due) == 0 {
		return false, err
	}
	nodes := e.follower.latest.Load()
	tasks, err := e.parts.Store.Briefs(ctx, store.TasksOf(due))
	if err != nil {
		return false, err
	}
	var ends []*store.End
	for _, t := range tasks {
		if t.Ending == store.Open {
			as := cmp.Or(endings[nodes.Status(t, false).Status], store.Expired)
			ends = append(ends, &store.End{Task: t, As: as, Rev: nodes.Rev})
		}
	}
	if err := e.parts.Store.Expire(ctx, fence, due, ends); err != nil {
		return false, err
	}
	e.changed()
	for _, end := range ends {
		if t := end.Task; t.Ending == store.Expired {
			e.parts.Alerts.Raise("deadline", fmt.Sprintf("task %s of key %s missed its deadline", e.id(t), t.Owner))
		}
	}
	return len(due) == timersAtOnce, nil
}

func (e *Engine) cleanUp(ctx context.Context, fence store.Fence) (bool, error) {
	before := time.Now().Add(-e.settings.Retention)
	if more, err := e.parts.Store.Trim(ctx, fence, before); more || err != nil {
		return more, err
	}
	return false, e.parts.Store.Sweep(ctx, fence, before)
}

// watchNodes returns the duty that raises alerts about nodes which are away.
func (e *Engine) watchNodes() duty {
	var last map[string]string
	return func(context.Context, store.Fence) (bool, error) {
		s := e.follower.latest.Load()
		states := make(map[string]string, len(s.Nodes))
		for _, n := range s.Nodes {
			state := s.State(n)
			if state != last[n.Name] && (state == progress.Offline || state == string(fleet.Down)) {
				e.parts.Alerts.Raise("node-"+state, strings.TrimSuffix(fmt.Sprintf("node %s is %s: %s", n.Name, state, n.Problem), ": "))
			}
			states[n.Name] = state
			if n.Hold != fleet.Removed && n.Tier < s.Nodes[len(s.Nodes)-1].Tier && e.nearsTheFloor(s, n) {
				e.parts.Alerts.Raise("parent-away", fmt.Sprintf("parent %s has been %s for half the log's retention. Bring it back "+
					"or remove it, or else every node below it will have to flush", n.Name, state))
			}
		}
		last = states
		return false, nil
	}
}

// nearsTheFloor reports whether a node that is away has a purge to do which is half way to being trimmed.
func (e *Engine) nearsTheFloor(s *snapshot, n *store.Node) bool {
	return s.Away(n) && n.Cursors.Final < s.Heads[task.Purges] && time.Since(n.Served) > e.settings.Retention/2
}
