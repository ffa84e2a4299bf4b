package store

import (
	"context"
	"database/sql"

	"github.com/go-json-experiment/json"

	"github.com/culprit-go/culprit/cdn/internal/stats"
)

// Module is the last heartbeat of an engine or a proxy. Through it, any engine can tell of them all.
type Module struct {
	stats.Module
	// Stopped says that it shut down in order.
	Stopped bool `json:"stopped,omitzero"`
	// Intake and Usage are an engine's queue, and its counters by key.
	Intake int                    `json:"intake,omitzero"`
	Usage  map[string]stats.Usage `json:"usage,omitempty"`
}

// Beat stores heartbeats.
func (s *Store) Beat(ctx context.Context, modules []Module) error {
	rows := make([]row, len(modules))
	for i := range modules {
		m := &modules[i]
		body, err := encode(m)
		if err != nil {
			return err
		}
		rows[i] = row{m.Role, m.Name, m.Seen.UnixMilli(), body}
	}
	return s.write(ctx, func(t *tx) error { return t.insert("REPLACE INTO modules (role, name, seen, body) VALUES", rows) })
}

// Modules returns the last heartbeats, by role and name.
func (s *Store) Modules(ctx context.Context) (modules []Module, _ error) {
	err := s.look(ctx, func(t *tx) error {
		return t.each("SELECT body FROM modules ORDER BY role, name", nil, func(rows *sql.Rows) error {
			var body sql.RawBytes
			if err := rows.Scan(&body); err != nil {
				return err
			}
			modules = append(modules, Module{})
			return json.Unmarshal(body, &modules[len(modules)-1])
		})
	})
	return modules, err
}

// Depths counts the scheduled tasks, the callbacks that are not yet delivered, and the failures to retry.
func (s *Store) Depths(ctx context.Context) (q stats.Queues, _ error) {
	err := s.read(ctx, func(t *tx) error {
		return t.sql.QueryRowContext(t.ctx, `SELECT (SELECT COUNT(*) FROM timers WHERE kind = ?),
			(SELECT COUNT(*) FROM timers WHERE kind = ?), (SELECT COUNT(*) FROM failures WHERE due > 0)`, Start, Callback).
			Scan(&q.Scheduled, &q.Callbacks, &q.Retries)
	})
	return q, err
}
