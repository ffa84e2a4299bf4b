package store

import (
	"context"
	"database/sql"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/culprit-go/culprit/cdn/internal/fleet"
	"github.com/culprit-go/culprit/cdn/internal/task"
)

// Body is the part of a task that never changes.
type Body struct {
	task.Work
	Scope    task.Scope `json:"scope,omitzero"`
	StartAt  time.Time  `json:"start_at,omitzero"`
	Deadline time.Time  `json:"deadline,omitzero"`
	Callback string     `json:"callback,omitempty"`
	// Accepted is in Unix microseconds.
	Accepted int64  `json:"accepted"`
	Trace    string `json:"trace"`
	Traced   bool   `json:"traced,omitzero"`
	// An echo has no owner. It purges part of the task Origin again, on the tiers under Below.
	Origin uint64 `json:"origin,omitzero"`
	Below  int    `json:"below,omitzero"`
}

// Stop is why a task was ended early. The values are stored.
type Stop uint8

// The reasons.
const (
	Running Stop = iota
	Cancelled
	Expired
)

// Task is a stored task.
type Task struct {
	Num   uint64
	Owner string
	Lane  task.Lane
	// Seq is its place in the lane, or 0 while it is scheduled.
	Seq, After uint64
	Stop       Stop
	// StopNo is the count of stops from which nodes skip it.
	StopNo uint64
	// EchoSeq is its latest echo, which the tiers under EchoTier must pass too.
	EchoSeq  uint64
	EchoTier int
	Body
	Failures []Failure
}

// AcceptedAt is when the engine took the task.
func (t *Task) AcceptedAt() time.Time { return time.UnixMicro(t.Accepted).UTC() }

// Tracing returns the task's trace, or nil if it is not one that is logged.
func (t *Task) Tracing() *fleet.Trace {
	if !t.Traced {
		return nil
	}
	return &fleet.Trace{ID: t.Trace, Accepted: t.AcceptedAt()}
}

// Skipped reports whether nodes leave the task out. A purge that is late is still better done than not.
func (t *Task) Skipped() bool {
	return t.Stop == Cancelled || t.Stop == Expired && t.Lane == task.Prefetches
}

const selectTasks = "SELECT num, owner, lane, seq, after_seq, stop, stop_no, echo_seq, echo_tier, body FROM tasks "

func scanTask(rows *sql.Rows) (*Task, error) {
	var t Task
	var body sql.RawBytes
	err := rows.Scan(&t.Num, &t.Owner, &t.Lane, &t.Seq, &t.After, &t.Stop, &t.StopNo, &t.EchoSeq, &t.EchoTier, &body)
	if err == nil {
		err = json.Unmarshal(body, &t.Body)
	}
	return &t, err
}

// Read returns a page from the start of a range.
func (s *Store) Read(ctx context.Context, r fleet.Range) (entries []fleet.Entry, _ error) {
	var size fleet.PageSize
	err := s.read(ctx, func(t *tx) error {
		args := row{r.Lane, r.After, min(r.UpTo, r.After+fleet.PageItems)}
		err := t.each(selectTasks+"WHERE lane = ? AND seq > ? AND seq <= ? ORDER BY seq", args, func(rows *sql.Rows) error {
			found, err := scanTask(rows)
			if err != nil {
				return err
			}
			e := found.entry()
			entries = append(entries, e)
			if size.Add(&e) {
				return errEnough
			}
			return nil
		})
		if err != nil || len(entries) > 0 && entries[0].Seq == r.After+1 {
			return err
		}
		if err := t.loadMeta(""); err != nil {
			return err
		}
		if r.After < t.Floors[r.Lane] {
			return fleet.ErrTrimmed
		}
		return fmt.Errorf("the %s log has no entry %d", r.Lane.Type(), r.After+1)
	})
	if err != nil {
		return nil, err
	}
	return entries, nil
}

func (t *Task) entry() fleet.Entry {
	e := fleet.Entry{Seq: t.Seq, Task: t.Num, Stopped: t.Skipped()}
	if !e.Stopped {
		e.Work, e.Scope, e.Below, e.After, e.Trace = t.Work, t.Scope, t.Below, t.After, t.Tracing()
	}
	if t.Origin != 0 {
		e.Task = t.Origin
	}
	return e
}

// Tasks returns those of the given tasks that exist, with their failures.
func (s *Store) Tasks(ctx context.Context, nums ...uint64) (tasks map[uint64]*Task, err error) {
	err = s.read(ctx, func(t *tx) error {
		tasks, err = t.tasks(nums)
		return err
	})
	return tasks, err
}

func (t *tx) tasks(nums []uint64) (map[uint64]*Task, error) {
	tasks := make(map[uint64]*Task, len(nums))
	err := eachIn(t, selectTasks+"WHERE num IN", nums, func(rows *sql.Rows) error {
		found, err := scanTask(rows)
		tasks[found.Num] = found
		return err
	})
	if err != nil {
		return nil, err
	}
	return tasks, t.addFailures(tasks)
}

// A page of a list ends once its tasks take this many bytes.
const listWeight = 16 << 20

// List returns tasks with numbers below before (0 for the newest), of one owner or of all. more says that there may be
// older ones.
func (s *Store) List(ctx context.Context, owner string, before uint64, limit int) (list []*Task, more bool, _ error) {
	if before == 0 {
		before = math.MaxInt64
	}
	where := "WHERE owner = ?"
	if owner == "" {
		where = "WHERE owner <> ?"
	}
	err := s.read(ctx, func(t *tx) error {
		tasks, weight := map[uint64]*Task{}, 0
		err := t.each(selectTasks+where+" AND num < ? ORDER BY num DESC LIMIT ?", row{owner, before, limit + 1},
			func(rows *sql.Rows) error {
				if more = len(list) == limit || weight >= listWeight; more {
					return errEnough
				}
				found, err := scanTask(rows)
				list, tasks[found.Num], weight = append(list, found), found, weight+found.Size()
				return err
			})
		if err != nil {
			return err
		}
		return t.addFailures(tasks)
	})
	return list, more, err
}

// Judge says whether a task is still to be stopped. It is asked under the write lock, with every node, so that a task
// which anyone has seen complete is never stopped afterwards.
type Judge func(*Task, []*Node) bool

// Cancel stops a task if the judge agrees.
func (s *Store) Cancel(ctx context.Context, num uint64, judge Judge) error {
	return s.write(ctx, func(t *tx) error {
		_, err := t.stop([]uint64{num}, Cancelled, judge)
		return err
	})
}

func (t *tx) stop(nums []uint64, why Stop, judge Judge) (stopped []*Task, _ error) {
	tasks, err := t.tasks(nums)
	if err != nil {
		return nil, err
	}
	nodes, err := t.nodesSince(0)
	if err != nil {
		return nil, err
	}
	for _, num := range slices.Compact(nums) {
		found := tasks[num]
		if found == nil || found.Stop != Running || !judge(found, nodes) {
			continue
		}
		found.Stop = why
		if err := t.markStopped(found); err != nil {
			return nil, err
		}
		stopped = append(stopped, found)
	}
	return stopped, nil
}

func (t *tx) markStopped(found *Task) error {
	if found.Skipped() && found.Seq != 0 {
		t.Stops++
		found.StopNo = t.Stops
		if err := t.exec("UPDATE failures SET due = 0 WHERE task = ?", found.Num); err != nil {
			return err
		}
	}
	// Its callback need not wait for the next look at it. One that is being retried keeps its pace.
	err := t.exec("UPDATE timers SET due = ? WHERE task = ? AND kind = ? AND attempts = 0", t.now.UnixMilli(), found.Num, Callback)
	if err != nil {
		return err
	}
	return t.exec("UPDATE tasks SET stop = ?, stop_no = ? WHERE num = ?", found.Stop, found.StopNo, found.Num)
}
