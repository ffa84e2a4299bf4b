// Package contrib_test runs the modules in contrib against real servers.
package contrib_test

import (
	"bytes"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/culprit-go/culprit"
)

// capture starts a recorder, and has it take an incident.
func capture(t *testing.T, sinks ...culprit.Sink) (*culprit.Recorder, culprit.Incident) {
	off := culprit.Rule{Off: true}
	rec, err := culprit.Start(culprit.Config{
		Dir: t.TempDir(), Sinks: sinks, Window: 50 * time.Millisecond, Logger: slog.New(slog.DiscardHandler),
		Rules: culprit.Rules{CPU: off, Throttling: off, Scheduler: off, Memory: off},
	})
	must(t, err)
	t.Cleanup(func() { rec.Close() })
	dir, err := rec.Capture(t.Context(), "")
	must(t, err)
	in, err := culprit.ReadIncident(dir)
	must(t, err)
	return rec, in
}

// freePort returns a port on which nothing listens.
func freePort(t *testing.T) int {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer listener.Close()
	return listener.Addr().(*net.TCPAddr).Port
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// serve runs a server until the test ends. It skips the test if the program is missing, unless all tests must run.
func serve(t *testing.T, program string, args ...string) {
	if _, err := exec.LookPath(program); err != nil && os.Getenv("CULPRIT_TEST_ALL") != "1" {
		t.Skipf("%s is not installed", program)
	}
	var output bytes.Buffer
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Stderr = t.TempDir(), &output
	must(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		if _ = cmd.Wait(); t.Failed() {
			t.Logf("%s", output.Bytes()[max(0, output.Len()-4000):])
		}
	})
}

func eventually(t *testing.T, try func() error) {
	t.Helper()
	for deadline := time.Now().Add(90 * time.Second); ; time.Sleep(100 * time.Millisecond) {
		if err := try(); err == nil {
			return
		} else if time.Now().After(deadline) {
			t.Fatal(err)
		}
	}
}
