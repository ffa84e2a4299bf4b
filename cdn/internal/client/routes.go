package client

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/culprit-go/culprit/cdn/internal/stats"
	"github.com/culprit-go/culprit/cdn/internal/task"
)

// maxPage is the most tasks that an engine lists at once.
const maxPage = 500

// Submit sends a batch. One without an idempotency key is given one, so that a retry cannot store it twice.
func (c *Client) Submit(ctx context.Context, batch task.Batch) (task.Accepted, error) {
	return c.submit(ctx, batch, "")
}

func (c *Client) submit(ctx context.Context, batch task.Batch, traceID string) (task.Accepted, error) {
	if batch.IdempotencyKey == "" {
		batch.IdempotencyKey = rand.Text()
	}
	body, err := json.Marshal(batch)
	if err != nil {
		return task.Accepted{}, err
	}
	accepted, err := call[task.Accepted](ctx, c, request{http.MethodPost, "/v1/tasks", body, traceID})
	if err == nil && len(accepted.Tasks) != len(batch.Tasks) {
		err = fmt.Errorf("the answer has %d ids for %d tasks; is that the engine's address?", len(accepted.Tasks), len(batch.Tasks))
	}
	return accepted, err
}

// Status returns a task, with each node's result.
func (c *Client) Status(ctx context.Context, id string) (task.Status, error) {
	return named[task.Status](ctx, c, http.MethodGet, "/v1/tasks/", id, "")
}

// Wait polls a task until it has ended or is processed, and returns it with each node's result. It passes each earlier
// answer to seen, which may be nil.
func (c *Client) Wait(ctx context.Context, id string, seen func(task.Status)) (task.Status, error) {
	for pause := 20 * time.Millisecond; ; pause = min(pause*3/2, time.Second) {
		status, err := named[task.Status](ctx, c, http.MethodGet, "/v1/tasks/", id, "?nodes=false")
		if err == nil && settled(status.Status) {
			// A processed task may have turned active again between the two calls.
			status, err = c.Status(ctx, id)
		}
		if err != nil || settled(status.Status) {
			return status, err
		}
		if seen != nil {
			seen(status)
		}
		if err := sleep(ctx, pause); err != nil {
			return status, err
		}
	}
}

func settled(s task.State) bool { return s.Ended() || s == task.Processed }

// Query selects tasks. Empty fields select all.
type Query struct {
	Limit  int
	Before string
	Status task.State
	Type   task.Type
	// Key is for admin keys only.
	Key string
}

// List returns up to q.Limit tasks, the newest first, from as many pages as that takes.
func (c *Client) List(ctx context.Context, q Query) (task.List, error) {
	list := task.List{Tasks: []task.Status{}, Next: q.Before}
	for len(list.Tasks) < q.Limit {
		query := url.Values{"limit": {strconv.Itoa(min(maxPage, q.Limit-len(list.Tasks)))}}
		for name, value := range map[string]string{
			"before": list.Next, "status": string(q.Status), "type": string(q.Type), "key": q.Key,
		} {
			if value != "" {
				query.Set(name, value)
			}
		}
		page, err := call[task.List](ctx, c, request{method: http.MethodGet, uri: "/v1/tasks?" + query.Encode()})
		if err != nil {
			return list, err
		}
		if list.Tasks, list.Next = append(list.Tasks, page.Tasks...), page.Next; list.Next == "" {
			break
		}
	}
	return list, nil
}

// Cancel stops a task.
func (c *Client) Cancel(ctx context.Context, id string) (task.Status, error) {
	return named[task.Status](ctx, c, http.MethodPost, "/v1/tasks/", id, "/cancel")
}

// Stats needs an admin key, as do Drain, Resume, Remove and Reload.
func (c *Client) Stats(ctx context.Context) (stats.Stats, error) {
	return call[stats.Stats](ctx, c, request{method: http.MethodGet, uri: "/v1/stats"})
}

// Drain takes a node out of service.
func (c *Client) Drain(ctx context.Context, node string) (stats.Node, error) {
	return named[stats.Node](ctx, c, http.MethodPost, "/v1/nodes/", node, "/drain")
}

// Resume puts a node back into service.
func (c *Client) Resume(ctx context.Context, node string) (stats.Node, error) {
	return named[stats.Node](ctx, c, http.MethodPost, "/v1/nodes/", node, "/resume")
}

// Remove takes a node out of the fleet, so that no task waits for it.
func (c *Client) Remove(ctx context.Context, node string) (stats.Node, error) {
	return named[stats.Node](ctx, c, http.MethodDelete, "/v1/nodes/", node, "")
}

// Reload has every engine read its keys and limits again, since each has its own file. It returns those that did, and
// the errors of the others.
func (c *Client) Reload(ctx context.Context) (reloaded []string, err error) {
	for _, engine := range c.engines {
		if _, failed := c.send(ctx, engine, request{method: http.MethodPost, uri: "/v1/reload"}); failed != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", engine, failed))
		} else {
			reloaded = append(reloaded, engine)
		}
	}
	return reloaded, err
}

// named calls a route with a name in its path. No name can lead to another route.
func named[T any](ctx context.Context, c *Client, method, before, name, after string) (answer T, err error) {
	if name == "" || name == "." || name == ".." {
		return answer, fmt.Errorf("%q is not a task's id or a node's name", name)
	}
	return call[T](ctx, c, request{method: method, uri: before + url.PathEscape(name) + after})
}
