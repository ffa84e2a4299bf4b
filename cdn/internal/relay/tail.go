package relay

import (
	"context"
	"log/slog"
	"sync"

	"github.com/culprit-go/culprit/cdn/internal/fleet"
	"github.com/culprit-go/culprit/cdn/internal/task"
)

// Tail keeps the newest entries of each lane, so that a thousand readers cost one read upstream.
type Tail struct {
	read  func(context.Context, fleet.Range) ([]fleet.Entry, error)
	limit int
	hop   func(*fleet.Entry)
	// behind bounds the reads of those who are too far back for the tail.
	behind chan struct{}

	mu sync.Mutex
	// epoch changes when what was read may be out of date.
	epoch uint64
	log   string
	stops uint64
	lanes [task.Lanes]window
}

type window struct {
	// entries have no gap, and are never changed: readers hold parts of the slice.
	entries []fleet.Entry
	weight  int
	// filling is held by the one reader that extends the window.
	filling chan struct{}
}

// NewTail returns a tail of about limit bytes a lane. If hop is not empty, traced entries are logged under it as they
// arrive.
func NewTail(read func(context.Context, fleet.Range) ([]fleet.Entry, error), limit int, log *slog.Logger, hop string) *Tail {
	t := &Tail{read: read, limit: limit, behind: make(chan struct{}, 4)}
	t.hop = func(e *fleet.Entry) {
		if hop != "" {
			e.Trace.Log(log, hop, slog.Uint64("seq", e.Seq))
		}
	}
	for i := range t.lanes {
		t.lanes[i].filling = make(chan struct{}, 1)
	}
	return t
}

// Follow drops the entries that a view outdates. A nil view drops all: while upstream could not be seen, its database
// may have been restored.
func (t *Tail) Follow(v *fleet.View) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if v == nil {
		v = new(fleet.View)
	} else if v.Log == t.log && v.Stops == t.stops {
		return
	}
	t.epoch, t.log, t.stops = t.epoch+1, v.Log, v.Stops
	for i := range t.lanes {
		t.lanes[i].entries, t.lanes[i].weight = nil, 0
	}
}

// Read implements that of fleet.Source.
func (t *Tail) Read(ctx context.Context, r fleet.Range) ([]fleet.Entry, error) {
	page, ahead, _ := t.find(&r)
	if page != nil {
		return page, nil
	}
	turn := t.behind
	if ahead {
		turn = t.lanes[r.Lane].filling
	}
	select {
	case turn <- struct{}{}:
		defer func() { <-turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	page, ahead, epoch := t.find(&r)
	if page != nil {
		return page, nil
	}
	page, err := t.read(ctx, r)
	if err == nil && ahead {
		t.extend(r.Lane, page, epoch)
	}
	return page, err
}

// find returns the page if the tail has it, and else whether it would extend the tail. It raises r.Stops to the tail's.
func (t *Tail) find(r *fleet.Range) (page []fleet.Entry, ahead bool, epoch uint64) {
	t.mu.Lock()
	entries, epoch, usable := t.lanes[r.Lane].entries, t.epoch, t.log != "" && r.Stops <= t.stops
	r.Stops = max(r.Stops, t.stops)
	t.mu.Unlock()
	switch {
	case !usable || len(entries) > 0 && r.After+1 < entries[0].Seq:
		return nil, false, epoch
	case len(entries) == 0 || r.After >= entries[len(entries)-1].Seq:
		return nil, true, epoch
	}
	entries = entries[r.After+1-entries[0].Seq:]
	var size fleet.PageSize
	n := 0
	for full := false; !full && n < len(entries) && entries[n].Seq <= r.UpTo; n++ {
		full = size.Add(&entries[n])
	}
	return entries[:n:n], false, epoch
}

func (t *Tail) extend(lane task.Lane, page []fleet.Entry, epoch uint64) {
	weight := 0
	for i := range page {
		weight += page[i].Weight()
		t.hop(&page[i])
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	w := &t.lanes[lane]
	if epoch != t.epoch {
		return
	}
	if len(w.entries) > 0 && w.entries[len(w.entries)-1].Seq+1 != page[0].Seq {
		w.entries, w.weight = nil, 0
	}
	w.entries, w.weight = append(w.entries, page...), w.weight+weight
	if w.weight <= t.limit {
		return
	}
	// A quarter goes at a time, into a new array, since the old one would keep the dropped entries alive.
	keep := w.entries
	for len(keep) > len(page) && w.weight > t.limit*3/4 {
		keep, w.weight = keep[1:], w.weight-keep[0].Weight()
	}
	w.entries = append(make([]fleet.Entry, 0, len(w.entries)), keep...)
}
