package store

import (
	"context"
	"database/sql"
	"errors"

	"github.com/culprit-go/culprit/cdn/internal/task"
)

// Ending is how a task ended. A state is derived, and so could change when nodes come and go. It is stored only when
// someone is about to be told that it is the last one. The values are stored.
type Ending uint8

// The endings.
const (
	Open Ending = iota
	Complete
	Failed
	Expired
	// Cancelling is the one ending that changes, to Cancelled.
	Cancelling
	Cancelled
)

// skips reports whether nodes leave a task with this ending out. A purge that is late is still better done than not.
func (e Ending) skips(lane task.Lane) bool {
	return e == Cancelling || e == Cancelled || e == Expired && lane == task.Prefetches
}

// End asks for a task's ending. The first to be stored wins, and is put into the Task.
type End struct {
	Task *Task
	As   Ending
	// Rev is that of the nodes from which the ending follows.
	Rev uint64
}

// ErrWentBack says that the database is older than something that was read from it.
var ErrWentBack = errors.New("it holds less than it did, as after a restore")

// End stores endings in one commit.
func (s *Store) End(ctx context.Context, ends []*End) error {
	return s.write(ctx, func(t *tx) error { return t.end(ends) })
}

func (t *tx) end(ends []*End) error {
	nums := make([]uint64, len(ends))
	for i, end := range ends {
		if end.Rev > t.Rev {
			return ErrWentBack // those cursors are places in a log that is gone
		}
		nums[i] = end.Task.Num
	}
	stored := map[uint64]*Task{}
	err := eachIn(t, "SELECT num, seq, ending, stop_no FROM tasks WHERE num IN", nums, func(rows *sql.Rows) error {
		var found Task
		err := rows.Scan(&found.Num, &found.Seq, &found.Ending, &found.StopNo)
		stored[found.Num] = &found
		return err
	})
	if err != nil {
		return err
	}
	var changed [Cancelled + 1][]uint64
	var stopped []uint64
	for _, end := range ends {
		now := stored[end.Task.Num]
		if now == nil {
			now = end.Task // it has just been trimmed
		}
		if now.Ending == Open && end.As.skips(end.Task.Lane) {
			stopped, now.StopNo = append(stopped, now.Num), t.Stops+1
		}
		if now.Ending == Open || now.Ending == Cancelling && end.As == Cancelled {
			now.Ending, changed[end.As] = end.As, append(changed[end.As], now.Num)
		}
		end.Task.Seq, end.Task.Ending, end.Task.StopNo = now.Seq, now.Ending, now.StopNo
	}
	for ending, nums := range changed {
		if err := execIn(t, "UPDATE tasks SET ending = ? WHERE num IN", nums, ending); err != nil {
			return err
		}
	}
	return t.stop(stopped)
}

// stop has nodes leave tasks out.
func (t *tx) stop(nums []uint64) error {
	if len(nums) == 0 {
		return nil
	}
	t.Stops++
	if err := execIn(t, "UPDATE tasks SET stop_no = ? WHERE num IN", nums, t.Stops); err != nil {
		return err
	}
	if err := execIn(t, "UPDATE failures SET due = 0 WHERE task IN", nums); err != nil {
		return err
	}
	// A callback need not wait for the next look at its task. One that is being retried keeps its pace.
	return execIn(t, "UPDATE timers SET due = ? WHERE kind = ? AND attempts = 0 AND task IN", nums, t.now.UnixMilli(), Callback)
}
