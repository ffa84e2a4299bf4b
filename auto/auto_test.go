package auto

import (
	"bytes"
	"log/slog"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/culprit-go/culprit"
)

func TestMain(m *testing.M) {
	if Recorder().Close() != nil {
		os.Exit(1)
	}
	m.Run()
}

func TestValues(t *testing.T) {
	env := map[string]string{
		"CULPRIT_CPU_LIMIT": "1500m", "CULPRIT_MEMORY_LIMIT": "512Mi", "CULPRIT_OVERHEAD": "50%",
		"CULPRIT_MAX_BYTES": "1.5 GB", "CULPRIT_MAX_INCIDENTS": "7", "CULPRIT_MAX_AGE": "2d",
	}
	var c culprit.Config
	for _, v := range variables {
		if text, ok := env[v.name]; ok {
			if err := v.set(&c, text); err != nil {
				t.Errorf("%s: %v", v.name, err)
			}
		}
	}
	if c.CPULimit != 1.5 || c.MemoryLimit != 512<<20 || c.Overhead != 0.5 || c.MaxBytes != 1.5e9 || c.MaxIncidents != 7 || c.MaxAge != 48*time.Hour {
		t.Errorf("config = %+v", c)
	}
}

func TestBadValueIsNamedAndTheRecorderStarts(t *testing.T) {
	var log bytes.Buffer
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.NewTextHandler(&log, nil)))
	env := map[string]string{"CULPRIT_DIR": t.TempDir(), "CULPRIT_MEMORY_LIMIT": "512", "CULPRIT_MAX_AGE": "soon", "CULPRIT_CPU_LIMIT": "3"}
	r := start(func(name string) string { return env[name] })
	r.Close()
	for _, want := range []string{"ignoring CULPRIT_MEMORY_LIMIT", "ignoring CULPRIT_MAX_AGE", `cpu_limit="3 (config)"`, env["CULPRIT_DIR"]} {
		if r == nil || !strings.Contains(log.String(), want) {
			t.Errorf("the log lacks %q:\n%s", want, &log)
		}
	}
	env["CULPRIT_OFF"] = "1"
	if start(func(name string) string { return env[name] }) != nil {
		t.Error("started while off")
	}
}
