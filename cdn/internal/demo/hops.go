package demo

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"sync"
)

// hop is a line that a role logged about a traced task.
type hop struct {
	role, what, trace string
	ms                float64
}

// hops is a slog.Handler that keeps the first traced lines of all roles.
type hops struct {
	role string
	*kept
}

type kept struct {
	mu   sync.Mutex
	list []hop
}

const maxHops = 100

func (hops) Enabled(context.Context, slog.Level) bool { return true }
func (h hops) WithGroup(string) slog.Handler          { return h }

func (h hops) WithAttrs(attrs []slog.Attr) slog.Handler {
	for _, a := range attrs {
		if a.Key == "role" {
			h.role = a.Value.String()
		}
	}
	return h
}

func (h hops) Handle(_ context.Context, r slog.Record) error {
	line := hop{role: h.role, what: r.Message}
	for a := range r.Attrs {
		switch a.Key {
		case "trace_id":
			line.trace = a.Value.String()
		case "elapsed_ms":
			line.ms = a.Value.Float64()
		}
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if line.trace != "" && len(h.list) < maxHops {
		h.list = append(h.list, line)
	}
	return nil
}

// of returns one trace's hops, in order of time.
func (k *kept) of(trace string) []hop {
	k.mu.Lock()
	defer k.mu.Unlock()
	list := slices.DeleteFunc(slices.Clone(k.list), func(h hop) bool { return h.trace != trace })
	slices.SortStableFunc(list, func(a, b hop) int { return cmp.Compare(a.ms, b.ms) })
	return list
}
