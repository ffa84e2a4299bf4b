package store

import (
	"context"
	"database/sql"
	"time"

	"github.com/culprit-go/culprit/cdn/internal/fleet"
	"github.com/culprit-go/culprit/cdn/internal/task"
)

// One call deletes this much of a kind, so that new tasks do not wait long for the lock.
const (
	trimRows  = 2000
	trimBytes = 4 << 20
)

// Trim deletes some of the tasks that entered their log before a time, and of their idempotency keys. It reports whether
// there are more.
func (s *Store) Trim(ctx context.Context, fence Fence, before time.Time) (more bool, _ error) {
	err := s.lead(ctx, fence, func(t *tx) error {
		for lane := range task.Lanes {
			full, err := t.trimLane(lane, before)
			if more = more || full; err != nil {
				return err
			}
		}
		cutoff := before.UnixMilli() - 1
		err := t.each("SELECT accepted FROM batches WHERE accepted <= ? ORDER BY accepted LIMIT 1 OFFSET ?", row{cutoff, trimRows},
			func(rows *sql.Rows) error {
				more = true
				return rows.Scan(&cutoff)
			})
		if err != nil {
			return err
		}
		return t.exec("DELETE FROM batches WHERE accepted <= ?", cutoff)
	})
	return more, err
}

func (t *tx) trimLane(lane task.Lane, before time.Time) (more bool, _ error) {
	floor, bytes := t.Floors[lane], int64(0)
	var nums []uint64
	err := t.each("SELECT num, seq, entered, size FROM tasks WHERE lane = ? AND seq > ? ORDER BY seq LIMIT ?",
		row{lane, floor, trimRows + 1}, func(rows *sql.Rows) error {
			var num, seq uint64
			var entered, size int64
			if err := rows.Scan(&num, &seq, &entered, &size); err != nil {
				return err
			}
			if entered >= before.UnixMilli() {
				return errEnough
			}
			if more = seq > floor+trimRows || bytes >= trimBytes; more {
				return errEnough
			}
			t.Floors[lane], bytes, nums = seq, bytes+size, append(nums, num)
			return nil
		})
	if err == nil {
		err = execIn(t, "DELETE FROM timers WHERE task IN", nums)
	}
	if err != nil {
		return false, err
	}
	return more, t.exec("DELETE FROM tasks WHERE lane = ? AND seq > ? AND seq <= ?", lane, floor, t.Floors[lane])
}

// A module that has been silent for this long is no longer listed.
const moduleMemory = time.Hour

// Sweep forgets removed nodes that were last heard before a time, modules that are gone, and the failures of trimmed tasks. A
// failure that is still being retried stays, since the cache still has the old copy.
func (s *Store) Sweep(ctx context.Context, fence Fence, before time.Time) error {
	return s.lead(ctx, fence, func(t *tx) error {
		nodes, err := t.nodesSince(0)
		if err != nil {
			return err
		}
		for _, n := range nodes {
			if n.Hold != fleet.Removed || !n.Seen.Before(before) {
				continue
			}
			if err := t.exec("DELETE FROM failures WHERE node = ?", n.Name); err != nil {
				return err
			}
			if err := t.exec("DELETE FROM nodes WHERE name = ?", n.Name); err != nil {
				return err
			}
		}
		if err := t.exec("DELETE FROM modules WHERE seen < ?", t.now.Add(-moduleMemory).UnixMilli()); err != nil {
			return err
		}
		return t.exec("DELETE FROM failures WHERE due = 0 AND NOT EXISTS (SELECT 1 FROM tasks WHERE num = failures.task)")
	})
}
