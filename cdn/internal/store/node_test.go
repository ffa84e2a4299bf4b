package store

import (
	"slices"
	"testing"

	"github.com/culprit-go/culprit/cdn/internal/fleet"
	"github.com/culprit-go/culprit/cdn/internal/task"
	"github.com/culprit-go/culprit/cdn/internal/testbed"
)

const attempts = 2

func (d db) report(r fleet.Report) fleet.Order {
	d.Helper()
	orders, err := d.Report(d.Context(), []*fleet.Report{&r}, attempts)
	d.must(err)
	return orders[0]
}

// join returns a node's next report.
func (d db) join(name string, tier int) fleet.Report {
	r := fleet.Report{Node: name, Hello: true, Log: d.Store.Log()}
	r.Region, r.Tier, r.Session, r.Instance, r.Health = "eu", tier, "session", name, fleet.Ready
	r.Cursors = d.report(r).Cursors
	r.Hello = false
	return r
}

func at(seq uint64) fleet.Cursors { return fleet.Cursors{First: seq, Repeat: seq, Final: seq} }

func cursorsOnlyAdvance(d db) {
	d.add(spec(task.Purge, "a"), spec(task.Purge, "b"))
	r := d.join("node", 1)
	rev := d.meta().Rev
	for _, seq := range []uint64{2, 1} {
		if r.Cursors = at(seq); d.report(r).Cursors != at(2) {
			d.Errorf("after a report of %d the order is %+v", seq, d.report(r))
		}
	}
	if r.Cursors = at(3); !d.report(r).Reset {
		d.Error("a cursor beyond the head was taken")
	}
	if again := d.join("node", 1); again.Cursors != at(2) {
		d.Errorf("a new session starts at %+v", again.Cursors)
	}
	if moved := d.join("node", 2); moved.Cursors != at(0) {
		d.Errorf("a node that has moved starts at %+v", moved.Cursors)
	}
	meta, changed, err := d.Changes(d.Context(), rev)
	if err != nil || len(changed) != 1 || changed[0].Joined[task.Purges] != 2 {
		d.Errorf("the changes are %+v, %v", changed, err)
	}
	if _, changed, _ := d.Changes(d.Context(), meta.Rev); changed != nil {
		d.Errorf("with no change there are %+v", changed)
	}
}

func failing(num uint64, generation int64, urls ...string) []fleet.Failure {
	f := fleet.Failure{Task: num, Generation: generation}
	if urls != nil {
		f.Problems = []task.Problem{{Code: task.ECDN, Message: "no", Work: task.Work{URLs: urls}}}
	}
	return []fleet.Failure{f}
}

func (d db) nextRetry(r fleet.Report) fleet.Retry {
	d.Helper()
	r.Failures, r.Idle[task.Purges] = nil, true
	var retries []fleet.Retry
	testbed.Eventually(d, "a retry is due", func() bool {
		retries = d.report(r).Retries
		return retries != nil
	})
	return retries[0]
}

func aRetryThatSucceedsIsEchoed(d db) {
	parent, edge := d.join("parent", 1), d.join("edge", 2)
	num := d.add(spec(task.Purge, "a", "b"))
	for _, r := range []fleet.Report{parent, edge} {
		r.Cursors, r.Failures = at(1), failing(num, 0, "b")
		d.report(r)
		r.Failures = failing(num, d.nextRetry(r).Generation)
		d.report(r)
		d.report(r) // as after an answer that was lost
	}
	d.expectLog(task.Purges, "1 [a b] 2 [b]")
	if echo, t := d.entries(task.Purges)[1], d.task(num); echo.Below != 1 || echo.Task != num || t.EchoSeq != 2 || t.Failures != nil {
		d.Errorf("the echo is %+v, of %+v", echo, t)
	}
	if list, _, _ := d.List(d.Context(), "", 0, 10); len(list) != 1 {
		d.Errorf("%d tasks are listed", len(list))
	}
}

func anOldRetryClearsNoNewFailure(d db) {
	r := d.join("node", 1)
	num := d.add(spec(task.Purge, "a", "b"))
	r.Failures = failing(num, 0, "a")
	d.report(r)
	old := d.nextRetry(r)
	r.Failures = slices.Concat(failing(num, 0, "a", "b"), failing(num, old.Generation))
	d.report(r)
	if retry := d.nextRetry(r); !slices.Equal(retry.URLs, []string{"a", "b"}) {
		d.Errorf("the retry is %+v", retry)
	}
}

func retriesAreGivenUp(d db) {
	r := d.join("node", 1)
	num := d.add(spec(task.Purge, "a", "b"))
	r.Failures = failing(num, 0, "a", "b")
	d.report(r)
	if depths, err := d.Depths(d.Context()); err != nil || depths.Retries != 1 || d.task(num).Failures[0].GivenUp {
		d.Errorf("the depths are %+v, %v", depths, err)
	}
	r.Failures = failing(num, d.nextRetry(r).Generation, "b")
	d.report(r)
	f := d.task(num).Failures[0]
	if depths, _ := d.Depths(d.Context()); depths.Retries != 0 || !f.GivenUp || f.Attempts != attempts || f.Problems[0].Len() != 1 {
		d.Errorf("the failure is %+v", f)
	}
}

func TestSucceeded(t *testing.T) {
	tried := task.Work{URLs: []string{"a", "b"}, Prefixes: []string{"a"}}
	got := succeeded(tried, []task.Problem{{Work: task.Work{URLs: []string{"a"}}}})
	if !slices.Equal(got.URLs, []string{"b"}) || !slices.Equal(got.Prefixes, []string{"a"}) {
		t.Errorf("these succeeded: %+v", got)
	}
}
