// Package task defines what clients ask of refreshd and what they are told, in the form that the API has.
package task

import "time"

// Type is what a task does.
type Type string

// The types of task.
const (
	Purge    Type = "purge"
	Prefetch Type = "prefetch"
)

// Lane is one of the two logs. Each type of task has its own, so that no prefetch stands in a purge's way.
type Lane uint8

// The lanes, and their number. The values are stored.
const (
	Purges Lane = iota
	Prefetches
	Lanes
)

// Lane returns the lane that tasks of type t take.
func (t Type) Lane() Lane {
	if t == Prefetch {
		return Prefetches
	}
	return Purges
}

// Type returns the type of the lane's tasks.
func (l Lane) Type() Type {
	if l == Prefetches {
		return Prefetch
	}
	return Purge
}

// Batch is the body of POST /v1/tasks. It is stored whole or not at all.
type Batch struct {
	Tasks          []Spec `json:"tasks"`
	IdempotencyKey string `json:"idempotency_key,omitempty"`
}

// Spec is one task as a client gives it.
type Spec struct {
	Type Type `json:"type"`
	Work
	// AllQueries purges each URL under every query string. Normalize turns it into prefixes.
	AllQueries bool      `json:"all_queries,omitzero"`
	Scope      Scope     `json:"scope,omitzero"`
	StartAt    time.Time `json:"start_at,omitzero"`
	Deadline   time.Time `json:"deadline,omitzero"`
	Callback   string    `json:"callback,omitempty"`
}

// Accepted is the answer to a Batch: an id for each task, in order.
type Accepted struct {
	Tasks   []Ref  `json:"tasks"`
	TraceID string `json:"trace_id"`
}

// Ref names a task.
type Ref struct {
	ID string `json:"id"`
}

// Refusal is the body of every 4xx and 5xx answer, and the error that leads to one.
type Refusal struct {
	// Status is the HTTP status.
	Status  int    `json:"-"`
	Message string `json:"error"`
	// Item is the place of the bad input, such as "tasks[2].urls[0]". Message starts with it too.
	Item string `json:"item,omitempty"`
	// RetryAfter is set with 429 and 503.
	RetryAfter time.Duration `json:"-"`
}

func (r *Refusal) Error() string { return r.Message }
