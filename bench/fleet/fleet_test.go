// Package fleet_test times culprit incidents on a tree gathered from many hosts.
package fleet_test

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/culprit-go/culprit"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// BenchmarkList lists 10,000 copies of a real incident, from 100 hosts and 5 builds, once they have been explained.
func BenchmarkList(b *testing.B) {
	root, program := b.TempDir(), filepath.Join(b.TempDir(), "culprit")
	must(exec.Command("go", "build", "-C", "../..", "-o", program, "./cmd/culprit").Output())
	b.Setenv("XDG_CACHE_HOME", b.TempDir())
	rec := must(culprit.Start(culprit.Config{Dir: b.TempDir(), NoTrace: true, Window: 100 * time.Millisecond, Logger: slog.New(slog.DiscardHandler)}))
	in := must(culprit.ReadIncident(must(rec.Capture(b.Context(), ""))))
	rec.Close()
	manifest := must(os.ReadFile(filepath.Join(in.Dir, "incident.json")))
	for i := range 10_000 {
		host, id := fmt.Sprint("host-", i%100), fmt.Sprintf("%s%08x", in.ID[:len(in.ID)-8], i)
		dir := filepath.Join(root, host, id)
		text := bytes.Replace(manifest, fmt.Appendf(nil, `"host": %q`, in.Host), fmt.Appendf(nil, `"host": %q, "revision": "build%d"`, host, i/2000), 1)
		err := errors.Join(os.MkdirAll(dir, 0o700), os.WriteFile(filepath.Join(dir, "incident.json"), bytes.Replace(text, []byte(in.ID), []byte(id), 1), 0o600))
		for _, name := range in.Files {
			err = errors.Join(err, os.Link(filepath.Join(in.Dir, name), filepath.Join(dir, name)))
		}
		must(0, err)
	}
	list := func() {
		if out := must(exec.Command(program, "incidents", root).Output()); !bytes.Contains(out, []byte("10,000 incidents")) {
			b.Fatalf("%s", out)
		}
	}
	start := time.Now()
	list()
	first := time.Since(start)
	for b.Loop() {
		list()
	}
	b.ReportMetric(first.Seconds(), "s-first-time")
}
