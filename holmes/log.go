package holmes

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// Logger is the part of mosn.io/pkg/log's ErrorLogger that is used, so one of those can be passed as it is.
type Logger interface {
	Debugf(format string, args ...any)
	Infof(format string, args ...any)
	Warnf(format string, args ...any)
	Errorf(format string, args ...any)
	Alertf(alert string, format string, args ...any)
}

// The levels of mosn.io/pkg/log. A logger writes those up to its own.
const (
	levelError = iota + 1
	levelWarn
	levelInfo
	levelDebug
)

// NewStdLogger returns a logger that writes everything to standard output.
func NewStdLogger() Logger { return NewFileLog("stdout", levelDebug) }

// NewFileLog returns a logger that appends to a file, or writes to "stdout" or "stderr". The level is one of
// mosn.io/pkg/log's constants, or its number: 1 for errors, 2 for warnings, 3 for information, 4 for everything. The file
// is opened for each line, so an outside program can rotate it.
func NewFileLog[Level ~uint8 | ~int](path string, level Level) Logger {
	return fileLog{path, int(level)}
}

type fileLog struct {
	path  string
	level int
}

func (l fileLog) Debugf(format string, args ...any) { l.printf(levelDebug, "[DEBUG]", format, args...) }
func (l fileLog) Infof(format string, args ...any)  { l.printf(levelInfo, "[INFO]", format, args...) }
func (l fileLog) Warnf(format string, args ...any)  { l.printf(levelWarn, "[WARN]", format, args...) }
func (l fileLog) Errorf(format string, args ...any) { l.printf(levelError, "[ERROR]", format, args...) }

func (l fileLog) Alertf(alert string, format string, args ...any) {
	l.printf(levelError, "[ERROR] ["+alert+"]", format, args...)
}

func (l fileLog) printf(level int, label, format string, args ...any) {
	if level > l.level {
		return
	}
	out := os.Stderr // also for a file that cannot be opened
	switch l.path {
	case "stdout", "/dev/stdout":
		out = os.Stdout
	case "", "stderr", "/dev/stderr":
	default:
		_ = os.MkdirAll(filepath.Dir(l.path), 0o755)
		if f, err := os.OpenFile(l.path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644); err == nil {
			defer f.Close()
			out = f
		}
	}
	fmt.Fprintln(out, time.Now().Format("2006-01-02 15:04:05,000"), label, strings.TrimSuffix(fmt.Sprintf(format, args...), "\n"))
}

func (h *Holmes) logger() Logger {
	if l := h.settings.Load().logger; l != nil {
		return l
	}
	return fileLog{}
}

// Debugf writes to h's logger.
func (h *Holmes) Debugf(format string, args ...any) { h.logger().Debugf(format, args...) }

// Infof writes to h's logger.
func (h *Holmes) Infof(format string, args ...any) { h.logger().Infof(format, args...) }

// Warnf writes to h's logger.
func (h *Holmes) Warnf(format string, args ...any) { h.logger().Warnf(format, args...) }

// Errorf writes to h's logger.
func (h *Holmes) Errorf(format string, args ...any) { h.logger().Errorf(format, args...) }

// Alertf writes to h's logger.
func (h *Holmes) Alertf(alert string, format string, args ...any) {
	h.logger().Alertf(alert, format, args...)
}

// logHandler sends the recorder's lines to h's logger.
type logHandler struct {
	h     *Holmes
	attrs []slog.Attr
}

func (logHandler) Enabled(context.Context, slog.Level) bool { return true }
func (l logHandler) WithGroup(string) slog.Handler          { return l }

func (l logHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return logHandler{l.h, slices.Concat(l.attrs, attrs)}
}

func (l logHandler) Handle(_ context.Context, r slog.Record) error {
	line := r.Message
	r.AddAttrs(l.attrs...)
	r.Attrs(func(a slog.Attr) bool {
		line += fmt.Sprintf(" %s=%q", a.Key, a.Value)
		return true
	})
	switch {
	case r.Level >= slog.LevelError:
		l.h.Errorf("%s", line)
	case r.Level >= slog.LevelWarn:
		l.h.Warnf("%s", line)
	default:
		l.h.Infof("%s", line)
	}
	return nil
}
