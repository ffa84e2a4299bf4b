package engine

import (
	"context"
	"fmt"
	"net/http"
	"strings"

	"github.com/culprit-go/culprit/cdn/internal/keys"
	"github.com/culprit-go/culprit/cdn/internal/store"
	"github.com/culprit-go/culprit/cdn/internal/task"
)

// Another key's task gets the same answer as none, so that an id tells nothing.
var errNoTask = task.Refuse(http.StatusNotFound, "", "this key has no such task, or it is past the log's retention")

// status returns a task's whole status. nodes must have been taken before the task was read.
func (e *Engine) status(nodes *snapshot, t *store.Task, withNodes bool) task.Status {
	s := nodes.Status(t, withNodes)
	s.ID = e.parts.Store.ID(t.Num, t.AcceptedAt())
	return s
}

// summary is a status without its items or its nodes.
func (e *Engine) summary(nodes *snapshot, t *store.Task) task.Status {
	s := e.status(nodes, t, false)
	s.Work = task.Work{}
	return s
}

// Task returns the status of one of a key's tasks.
func (e *Engine) Task(ctx context.Context, key *keys.Key, id string, withNodes bool) (task.Status, error) {
	num, ok := e.parts.Store.Num(id)
	if !ok {
		return task.Status{}, errNoTask
	}
	nodes := e.follower.latest.Load()
	tasks, err := e.parts.Store.Tasks(ctx, num)
	if err != nil {
		return task.Status{}, e.failed(ctx, err)
	}
	t := tasks[num]
	if t == nil || t.Owner != key.ID && key.Role != keys.Admin {
		return task.Status{}, errNoTask
	}
	s := e.status(nodes, t, withNodes)
	if !strings.EqualFold(s.ID, id) {
		return task.Status{}, errNoTask
	}
	return s, nil
}

// Filter selects tasks for a list. Empty fields select all.
type Filter struct {
	Owner  string
	Status task.State
	Type   task.Type
	// Before is an id, which need not exist any more.
	Before string
	Limit  int
}

// States are derived, so a filter has to look at each task. One request looks at no more than this many.
const (
	listScan = 5000
	listPage = 500
)

// List returns a page of tasks, the newest first.
func (e *Engine) List(ctx context.Context, f Filter) (task.List, error) {
	list := task.List{Tasks: []task.Status{}}
	before, ok := e.parts.Store.Num(f.Before)
	if !ok && f.Before != "" {
		return list, task.Refuse(http.StatusBadRequest, "before", "it is not a task's id")
	}
	size := f.Limit
	if f.Status != "" || f.Type != "" {
		size = listPage
	}
	nodes := e.follower.latest.Load()
	for range listScan / listPage {
		tasks, more, err := e.parts.Store.List(ctx, f.Owner, before, size)
		if err != nil {
			return list, e.failed(ctx, err)
		}
		for _, t := range tasks {
			if len(list.Tasks) == f.Limit {
				return list, nil
			}
			s := e.summary(nodes, t)
			if (f.Status == "" || s.Status == f.Status) && (f.Type == "" || s.Type == f.Type) {
				list.Tasks = append(list.Tasks, s)
			}
			before, list.Next = t.Num, s.ID
		}
		if !more {
			list.Next = ""
		}
		if !more || len(list.Tasks) == f.Limit {
			break
		}
	}
	return list, nil
}

// Cancel stops one of a key's tasks. Cancelling it again changes nothing.
func (e *Engine) Cancel(ctx context.Context, key *keys.Key, id string) (task.Status, error) {
	s, err := e.Task(ctx, key, id, true)
	if err != nil {
		return s, err
	}
	state := s.Status
	if !state.Ended() && state != task.Cancelling {
		// A cancel makes every node read its entries again, so it counts against the limit.
		if key.Role == keys.Client {
			if refusal := e.take(key, 1); refusal != nil {
				return s, refusal
			}
		}
		num, _ := e.parts.Store.Num(id)
		err := e.parts.Store.Cancel(ctx, num, e.judge(func(now task.State) bool {
			state = now
			return !now.Ended()
		}))
		if err != nil {
			return s, e.failed(ctx, err)
		}
		e.changed()
	}
	if state == task.Complete || state == task.Failed {
		return s, task.Refuse(http.StatusConflict, "", fmt.Sprintf("the task has ended as %s", state))
	}
	return e.Task(ctx, key, id, true)
}
