package store

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/culprit-go/culprit/cdn/internal/task"
)

// Fence proves a lease. Every change of leader makes a higher one, and a write under an older one is refused, so a leader
// that was paused past its lease can change nothing.
type Fence uint64

// ErrFenced says that another engine has taken the lease.
var ErrFenced = errors.New("another engine is the leader")

// Lead takes or renews the lease. It returns ErrFenced while another holds it, unless the caller was elected elsewhere.
func (s *Store) Lead(ctx context.Context, holder string, ttl time.Duration, elected bool) (fence Fence, _ error) {
	err := s.write(ctx, func(t *tx) error {
		if t.Leader != holder {
			if !elected && t.now.UnixMilli() < t.leaderUntil {
				return ErrFenced
			}
			t.Leader = holder
			t.Fence++
		}
		t.leaderUntil, fence = t.now.Add(ttl).UnixMilli(), t.Fence
		return nil
	})
	return fence, err
}

// Resign gives the lease up.
func (s *Store) Resign(ctx context.Context, fence Fence) error {
	return s.lead(ctx, fence, func(t *tx) error {
		t.Leader, t.leaderUntil = "", 0
		t.Fence++
		return nil
	})
}

func (s *Store) lead(ctx context.Context, fence Fence, fn func(*tx) error) error {
	return s.write(ctx, func(t *tx) error {
		if t.Fence != fence {
			return ErrFenced
		}
		return fn(t)
	})
}

// TimerKind is what the leader has to do for a task. The values are stored.
type TimerKind uint8

// The kinds.
const (
	Start TimerKind = iota
	Deadline
	Callback
)

// Timer is something that the leader has to do for a task. Most tasks have none.
type Timer struct {
	Task uint64
	Kind TimerKind
	// Due is zero for a timer that is to be deleted.
	Due time.Time
	// Attempts counts a callback's tries since Sent, the last state that was delivered.
	Attempts int
	Sent     task.State
}

const replaceTimer = "REPLACE INTO timers (task, kind, due, attempts, sent) VALUES"

// The time is rounded up, so that nothing happens early.
func (t Timer) row() row {
	return row{t.Task, t.Kind, t.Due.Add(time.Millisecond - 1).UnixMilli(), t.Attempts, string(t.Sent)}
}

// Due returns timers of a kind that are due, the oldest first.
func (s *Store) Due(ctx context.Context, kind TimerKind, limit int) (timers []Timer, _ error) {
	err := s.look(ctx, func(t *tx) error {
		return t.each("SELECT task, due, attempts, sent FROM timers WHERE kind = ? AND due <= ? ORDER BY due, task LIMIT ?",
			row{kind, t.now.UnixMilli(), limit}, func(rows *sql.Rows) error {
				timer := Timer{Kind: kind}
				var due int64
				err := rows.Scan(&timer.Task, &due, &timer.Attempts, &timer.Sent)
				timer.Due = time.UnixMilli(due)
				timers = append(timers, timer)
				return err
			})
	})
	return timers, err
}

// SetTimers changes or deletes timers of one kind.
func (s *Store) SetTimers(ctx context.Context, fence Fence, timers []Timer) error {
	return s.lead(ctx, fence, func(t *tx) error {
		var rows []row
		var done []uint64
		var kind TimerKind
		for _, timer := range timers {
			if kind = timer.Kind; timer.Due.IsZero() {
				done = append(done, timer.Task)
			} else {
				rows = append(rows, timer.row())
			}
		}
		if err := t.insert(replaceTimer, rows); err != nil {
			return err
		}
		return t.deleteTimers(kind, done)
	})
}

func (t *tx) deleteTimers(kind TimerKind, tasks []uint64) error {
	return execIn(t, "DELETE FROM timers WHERE kind = ? AND task IN", tasks, kind)
}

// TasksOf returns the tasks of timers.
func TasksOf(timers []Timer) []uint64 {
	nums := make([]uint64, len(timers))
	for i, timer := range timers {
		nums[i] = timer.Task
	}
	return nums
}

// Release puts the tasks of Start timers into their logs.
func (s *Store) Release(ctx context.Context, fence Fence, timers []Timer) error {
	return s.lead(ctx, fence, func(t *tx) error {
		lanes := map[uint64]task.Lane{}
		err := eachIn(t, "SELECT num, lane FROM tasks WHERE seq = 0 AND num IN", TasksOf(timers), func(rows *sql.Rows) error {
			var num uint64
			var lane task.Lane
			err := rows.Scan(&num, &lane)
			lanes[num] = lane
			return err
		})
		if err != nil {
			return err
		}
		// Purges go first, so that the prefetches of the same moment wait for them.
		for lane := range task.Lanes {
			for _, timer := range timers {
				if found, ok := lanes[timer.Task]; !ok || found != lane {
					continue
				}
				if err := t.enter(timer.Task, lane); err != nil {
					return err
				}
			}
		}
		return t.deleteTimers(Start, TasksOf(timers))
	})
}

func (t *tx) enter(num uint64, lane task.Lane) error {
	var after uint64
	if lane == task.Prefetches {
		after = t.Heads[task.Purges]
	}
	t.Heads[lane]++
	return t.exec("UPDATE tasks SET seq = ?, entered = ?, after_seq = ? WHERE num = ?", t.Heads[lane], t.now.UnixMilli(), after, num)
}

// Expire ends the tasks of Deadline timers, as they were judged, and deletes the timers.
func (s *Store) Expire(ctx context.Context, fence Fence, timers []Timer, ends []*End) error {
	return s.lead(ctx, fence, func(t *tx) error {
		if err := t.end(ends); err != nil {
			return err
		}
		return t.deleteTimers(Deadline, TasksOf(timers))
	})
}
