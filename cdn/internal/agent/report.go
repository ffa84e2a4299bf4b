package agent

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/culprit-go/culprit/cdn/internal/fleet"
	"github.com/culprit-go/culprit/cdn/internal/relay"
	"github.com/culprit-go/culprit/cdn/internal/task"
	"github.com/culprit-go/culprit/cdn/internal/version"
)

const (
	// Retries come in the answer to a report. So for a while after a failure, reports are sent this often.
	retryPoll    = 250 * time.Millisecond
	retryPollFor = 10 * time.Second
)

// report sends progress as soon as there is some, and heartbeats between, one request at a time.
func (s *session) report(ctx context.Context) error {
	var backoff relay.Backoff
	var lastFailure, lastAsked time.Time
	for ctx.Err() == nil {
		r, pause := s.nextReport()
		if len(r.Failures) > 0 {
			lastFailure = time.Now()
		} else if time.Since(lastAsked) < min(pause, retryPoll)/2 {
			r.Idle = [task.Lanes]bool{} // asking costs the engine a query
		}
		if slices.Contains(r.Idle[:], true) {
			lastAsked = time.Now()
		}
		orders, err := s.source.Report(ctx, fleet.Reports{Nodes: []fleet.Report{r}})
		switch {
		case err != nil:
			if backoff.Failures == 0 && ctx.Err() == nil {
				s.log.Warn("cannot report; trying again", "error", err)
			}
			backoff.Sleep(ctx)
			continue
		case orders[0].Refused != "":
			return errors.New("the engine refuses this agent: " + orders[0].Refused)
		case orders[0].Reset:
			return errReset
		}
		backoff = relay.Backoff{}
		s.update(func() { s.obey(r, orders[0]) })
		if time.Since(lastFailure) < retryPollFor {
			pause = min(pause, retryPoll)
		}
		select {
		case <-s.news:
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
	return nil
}

// nextReport returns the state as a report, and the time to the next heartbeat.
func (s *session) nextReport() (fleet.Report, time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	select {
	case <-s.news:
	default:
	}
	now := s.summary()
	r := fleet.Report{
		Node: s.settings.Node,
		About: fleet.About{
			Place: s.settings.Place, Instance: s.settings.Instance, Session: s.id, Cache: s.settings.Kind,
			Version: version.String(), Health: now.health,
		},
		Hello: s.heard.IsZero() || s.hold == fleet.Removed, Log: s.order.Log, Base: s.order.Cursors,
		Cursors: now.cursors, Failures: slices.Clone(s.failures), Stops: now.stops,
	}
	if now.health == fleet.Down {
		r.Problem = brief(s.cacheErr)
	}
	for lane := range r.Idle {
		r.Idle[lane] = s.inService() && len(s.retries[lane]) == 0
	}
	if s.view == nil {
		return r, retryPoll
	}
	return r, s.view.Heartbeat()
}

// brief cuts an error to what a report may carry.
func brief(err error) string { return fmt.Sprintf("%.300s", err) }

// obey takes the answer to a report. The lock is held.
func (s *session) obey(r fleet.Report, order fleet.Order) {
	if r.Hello {
		s.cursors = order.Cursors
	}
	for _, f := range r.Failures {
		s.unsent -= f.Weight()
	}
	s.failures = slices.Delete(s.failures, 0, len(r.Failures))
	if order.Hold != s.hold {
		s.log.Info("an operator changed this node", "hold", order.Hold)
	}
	// After so long a silence the others have gone on without this node.
	if r.Hello || s.view != nil && time.Since(s.heard) > s.view.OfflineAfter() {
		s.ready, s.behindTo = false, order.Head
	}
	for _, retry := range order.Retries {
		if retry.Lane < task.Lanes && r.Idle[retry.Lane] {
			s.retries[retry.Lane] = append(s.retries[retry.Lane], retry)
		}
	}
	s.order, s.hold, s.heard = order, order.Hold, time.Now()
}
