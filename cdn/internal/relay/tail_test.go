package relay

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/culprit-go/culprit/cdn/internal/fleet"
)

// fakeLog is a lane whose entries have their number as their task.
type fakeLog struct {
	stopped map[uint64]bool
	page    uint64
	reads   atomic.Int64
}

func (l *fakeLog) read(_ context.Context, r fleet.Range) (page []fleet.Entry, _ error) {
	l.reads.Add(1)
	for seq := r.After + 1; seq <= min(r.UpTo, r.After+l.page); seq++ {
		page = append(page, fleet.Entry{Seq: seq, Task: seq, Stopped: l.stopped[seq]})
	}
	return page, nil
}

func TestATailGivesWhatTheLogWould(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		log := &fakeLog{stopped: map[uint64]bool{}, page: rapid.Uint64Range(1, 20).Draw(t, "page")}
		tail := NewTail(log.read, rapid.IntRange(1, 8000).Draw(t, "limit"), slog.New(slog.DiscardHandler), "hop")
		var stops uint64
		seq := rapid.Uint64Range(0, 60)
		t.Repeat(map[string]func(*rapid.T){
			"stop":   func(t *rapid.T) { log.stopped[seq.Draw(t, "seq")], stops = true, stops+1 },
			"follow": func(*rapid.T) { tail.Follow(&fleet.View{Log: "log", Stops: stops}) },
			"lose":   func(*rapid.T) { tail.Follow(nil) },
			"read": func(t *rapid.T) {
				r := fleet.Range{After: seq.Draw(t, "after"), Stops: stops}
				r.UpTo = r.After + 1 + seq.Draw(t, "more")
				page, err := tail.Read(t.Context(), r)
				if err != nil || len(page) == 0 || page[len(page)-1].Seq > r.UpTo {
					t.Fatalf("%+v gives %+v, %v", r, page, err)
				}
				for i, e := range page {
					if e.Seq != r.After+1+uint64(i) || e.Task != e.Seq || e.Stopped != log.stopped[e.Seq] {
						t.Fatalf("entry %d of %+v is %+v", i, r, e)
					}
				}
			},
		})
	})
}

func TestManyReadersCostOneRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log := &fakeLog{page: 100}
		tail := NewTail(func(ctx context.Context, r fleet.Range) ([]fleet.Entry, error) {
			time.Sleep(time.Second)
			return log.read(ctx, r)
		}, TailBytes, nil, "")
		tail.Follow(&fleet.View{Log: "log"})
		var readers sync.WaitGroup
		for range 1000 {
			readers.Go(func() {
				if page, err := tail.Read(t.Context(), fleet.Range{After: 5, UpTo: 10}); err != nil || len(page) != 5 {
					t.Errorf("%d entries, %v", len(page), err)
				}
			})
		}
		if readers.Wait(); log.reads.Load() != 1 {
			t.Errorf("there were %d reads", log.reads.Load())
		}
	})
}

func TestAWatchEndsAtAChangeOrAfterAPoll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var feed Feed
		watch := func(tag, want string, after time.Duration) {
			t.Helper()
			start := time.Now()
			if view, err := feed.Watch(t.Context(), tag); err != nil || view.Tag != want || time.Since(start) != after {
				t.Errorf("after %v the view is %+v, %v", time.Since(start), view, err)
			}
		}
		feed.Set(&fleet.View{Tag: "a"}, nil)
		watch("", "a", 0)
		time.AfterFunc(time.Second, func() { feed.Set(&fleet.View{Tag: "a"}, nil) })
		watch("a", "a", pollFor)
		time.AfterFunc(time.Second, func() { feed.Set(&fleet.View{Tag: "b"}, nil) })
		watch("a", "b", time.Second)
		time.AfterFunc(time.Second, feed.Release)
		watch("b", "b", time.Second)
	})
}
