package fleet

import (
	"context"
	"log/slog"
	"time"
)

// Trace follows one request through every role's log.
type Trace struct {
	ID       string    `json:"id"`
	Accepted time.Time `json:"accepted"`
}

// Log writes one hop, with the time since the task was accepted. It does nothing on a nil Trace.
func (t *Trace) Log(log *slog.Logger, hop string, attrs ...slog.Attr) {
	if t == nil {
		return
	}
	elapsed := float64(time.Since(t.Accepted).Microseconds()) / 1000
	log.LogAttrs(context.Background(), slog.LevelInfo, hop,
		append([]slog.Attr{slog.String("trace_id", t.ID), slog.Float64("elapsed_ms", elapsed)}, attrs...)...)
}
