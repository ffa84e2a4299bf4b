package culprit

import (
	"context"
	"slices"
	"strings"
	"testing"
)

// testSink passes on what it is sent. Without a channel it hangs, as a dead server does.
type testSink struct {
	name string
	got  chan Incident
}

func (s testSink) Name() string { return s.name }

func (s testSink) Send(ctx context.Context, in Incident) error {
	select {
	case s.got <- in:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func TestADeadSinkHoldsUpNothingAndCatchesUp(t *testing.T) {
	dead, alive := testSink{name: "dead"}, testSink{"alive", make(chan Incident, 10)}
	r, c, _ := start(t, Config{Rules: byHandOnly(), Sinks: []Sink{dead, alive}})
	record := take(t, r)
	in := <-alive.got
	if in.ID != record.ID || in.Signal != "manual" || in.Program == "" || !slices.Contains(in.Files, "heap.pprof") {
		t.Errorf("the sink got %+v", in)
	}
	eventually(t, "the counters", func() bool {
		s := r.Stats()
		return s.Incidents["manual"] == 1 && s.Sinks[0].Pending == 1 && s.Sinks[1].Delivered == 1
	})
	if err := r.Update(Config{Sinks: []Sink{alive}}); err == nil || !strings.Contains(err.Error(), "Sinks") {
		t.Errorf("changing the sinks: %v", err)
	}
	if err := r.Close(); err != nil {
		t.Fatal(err)
	}

	dead.got = make(chan Incident, 10)
	r, _, _ = start(t, Config{Dir: c.Dir, Rules: byHandOnly(), Sinks: []Sink{dead, alive}})
	if in := <-dead.got; in.ID != record.ID {
		t.Errorf("after the restart the sink got %s, want %s", in.ID, record.ID)
	}
	if r.Close(); len(alive.got) != 0 {
		t.Error("an incident was sent twice")
	}
}

func TestBadSinks(t *testing.T) {
	for _, sinks := range [][]Sink{{testSink{}, nil}, {testSink{name: "a"}, testSink{name: "a"}}} {
		if err := (Config{Sinks: sinks}).Validate(); err == nil || !strings.Contains(err.Error(), "Sinks[1]") {
			t.Errorf("%v: got %v", sinks, err)
		}
	}
}
