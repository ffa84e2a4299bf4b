package agent

import (
	"context"
	"errors"
	"log/slog"
	"sync"

	"github.com/culprit-go/culprit/cdn/internal/fleet"
	"github.com/culprit-go/culprit/cdn/internal/relay"
	"github.com/culprit-go/culprit/cdn/internal/task"
)

// prefetcher walks the prefetch log. Many entries run at once, and the cursor follows the oldest that has not ended.
type prefetcher struct {
	*session
	limits  *origins
	running sync.WaitGroup

	// window is the entries after the cursor that have been started. The session's lock guards it.
	window []*started
	weight int
	// queued is the entries after those that have been read. stops is the count as of which both were read.
	queued []fleet.Entry
	stops  uint64
}

type started struct {
	seq    uint64
	weight int
	cancel context.CancelFunc
	ended  bool
}

// The window is this many bytes of entries: about 10,000 small tasks can overtake one whose origin is slow.
const windowBytes = 4 << 20

const prefetchWorker = "prefetch"

func (s *session) runPrefetches(ctx context.Context, limits *origins) {
	p := &prefetcher{session: s, limits: limits}
	defer p.running.Wait()
	s.update(func() { p.stops, s.reading[prefetchWorker] = s.view.Stops, s.view.Stops })
	var backoff relay.Backoff
	var act func(context.Context) error
	for s.await(ctx, func() bool { act = p.nextAct(); return act != nil }) {
		err := act(ctx)
		if err == nil {
			backoff = relay.Backoff{}
			continue
		}
		if backoff.Failures == 0 && ctx.Err() == nil && !errors.Is(err, fleet.ErrTrimmed) {
			s.log.Warn("the prefetch lane is held up; trying again", "error", err)
		}
		backoff.Sleep(ctx)
	}
}

// nextAct returns what there is to do, or nil. The lock is held.
func (p *prefetcher) nextAct() func(context.Context) error {
	at, floor, stops := p.cursors.Prefetch, p.view.Floors[task.Prefetches], p.view.Stops
	last := at + uint64(len(p.window))
	switch {
	case p.stops != stops:
		r := fleet.Range{Lane: task.Prefetches, After: max(at, floor), UpTo: max(last, p.gates.Prefetch), Stops: stops}
		return func(ctx context.Context) error { return p.dropStopped(ctx, r, last) }
	case last < floor && len(p.window) == 0:
		return func(context.Context) error {
			p.update(func() { p.cursors.Prefetch, p.queued = floor, nil }) // a cache that is not warm serves nothing wrong
			return nil
		}
	case p.weight >= windowBytes || p.unsent[task.Prefetches] > maxUnsent || last < floor:
		return nil
	case len(p.queued) > 0 && p.mayStart(&p.queued[0]):
		return p.start
	case len(p.queued) == 0 && last < p.gates.Prefetch:
		r := fleet.Range{Lane: task.Prefetches, After: last, UpTo: p.gates.Prefetch, Stops: stops}
		return func(ctx context.Context) (err error) {
			p.queued, err = p.tail.Read(ctx, r)
			return err
		}
	}
	return nil
}

// mayStart waits for the repeat of earlier purges, which would remove what was prefetched.
func (p *prefetcher) mayStart(e *fleet.Entry) bool {
	return p.cursors.Repeat >= e.After || !e.For(p.settings.Node, p.settings.Place)
}

// start starts the queued entries that may.
func (p *prefetcher) start(ctx context.Context) error {
	p.update(func() {
		for ; len(p.queued) > 0 && p.weight < windowBytes && p.mayStart(&p.queued[0]); p.queued = p.queued[1:] {
			e := &p.queued[0]
			own, cancel := context.WithCancel(ctx)
			st := &started{seq: e.Seq, weight: e.Weight(), cancel: cancel}
			p.window, p.weight = append(p.window, st), p.weight+st.weight
			if e.For(p.settings.Node, p.settings.Place) {
				p.running.Go(func() { p.do(ctx, own, e, st) })
			} else {
				p.end(st)
			}
		}
	})
	return nil
}

// do carries out one entry. own ends if the entry is stopped, and shift if the node leaves service.
func (p *prefetcher) do(shift, own context.Context, e *fleet.Entry, st *started) {
	j := &job{Work: e.Work}
	p.prefetch(own, j, p.limits)
	if own.Err() == nil {
		e.Trace.Log(p.log, "prefetched", slog.Uint64("seq", e.Seq), slog.Int("items", e.Len()), slog.Int("failed", j.failed))
	}
	p.update(func() {
		if shift.Err() != nil {
			return
		}
		if own.Err() == nil && j.problems != nil {
			p.fail(fleet.Failure{Task: e.Task, Lane: task.Prefetches, Problems: j.problems})
		}
		p.end(st)
	})
}

// end moves the cursor past the entries at the window's start that have ended. The lock is held.
func (p *prefetcher) end(st *started) {
	st.cancel()
	for st.ended = true; len(p.window) > 0 && p.window[0].ended; p.window = p.window[1:] {
		p.cursors.Prefetch, p.weight = p.window[0].seq, p.weight-p.window[0].weight
	}
}

// dropStopped reads the window's entries again, up to last, and ends those that were cancelled or have run out of time. It
// starts the entries after them at once, so that a stream of cancels cannot keep it from ever doing so.
func (p *prefetcher) dropStopped(ctx context.Context, r fleet.Range, last uint64) error {
	stopped := map[uint64]bool{}
	var next []fleet.Entry
	for r.After < r.UpTo && r.After <= last {
		page, err := p.tail.Read(ctx, r)
		if err != nil {
			return err
		}
		for _, e := range page {
			if stopped[e.Seq], r.After = e.Stopped, e.Seq; e.Seq > last {
				next = append(next, e)
			}
		}
	}
	p.queued, p.stops = next, r.Stops
	p.update(func() {
		for _, st := range p.window {
			if stopped[st.seq] {
				st.cancel()
			}
		}
		p.reading[prefetchWorker] = p.stops
	})
	return p.start(ctx)
}
