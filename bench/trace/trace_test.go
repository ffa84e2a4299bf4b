//go:build linux

// Package trace times whole runs of culprit explain beside go tool trace, on 100 MB of a busy server's trace. The peer
// needs about 7 GB of memory.
//
//	go test -run '^$' -bench . -benchtime 1x ./trace
package trace

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

// prepare returns the program and the trace. A directory named by CULPRIT_BENCH_DIR is used again as it is found.
func prepare(b *testing.B) (culprit, trace string) {
	dir := cmp.Or(os.Getenv("CULPRIT_BENCH_DIR"), b.TempDir())
	culprit, trace = filepath.Join(dir, "culprit"), filepath.Join(dir, "busy.trace")
	if _, err := os.Stat(culprit); err != nil {
		if out, err := exec.Command("go", "build", "-o", culprit, "github.com/culprit-go/culprit/cmd/culprit").CombinedOutput(); err != nil {
			b.Fatalf("%v: %s", err, out)
		}
	}
	if _, err := os.Stat(trace); err != nil {
		f, err := os.Create(trace)
		if err != nil {
			b.Fatal(err)
		}
		cmd := exec.Command("go", "run", "./generate", "100")
		cmd.Stdout, cmd.Stderr = f, os.Stderr
		if err := cmp.Or(cmd.Run(), f.Close()); err != nil {
			b.Fatal(err)
		}
	}
	return culprit, trace
}

// run times a command, whose output must show that it did its work.
func run(want string, command ...string) func(*testing.B) {
	return func(b *testing.B) {
		var peak int64
		var size int
		for b.Loop() {
			cmd := exec.Command(command[0], command[1:]...)
			out, err := cmd.Output()
			if err != nil || !strings.Contains(string(out), want) {
				b.Fatalf("%v: %v: %.2000s", command, err, out)
			}
			peak, size = max(peak, cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss), len(out)
		}
		b.ReportMetric(float64(peak)/1024, "peak-MiB")
		b.ReportMetric(float64(size)/1024, "output-KiB")
	}
}

func BenchmarkTrace(b *testing.B) {
	culprit, trace := prepare(b)
	// The program itself, so that the go command's start does not count against it.
	peer, err := exec.Command("go", "tool", "-n", "trace").Output()
	if err != nil {
		b.Fatal(err)
	}
	b.Run("culprit", run("main.backOff", culprit, "explain", trace))
	b.Run("culprit-html", run("main.backOff", culprit, "explain", "--format", "html", trace))
	b.Run("go-tool-trace", run("\x1f\x8b", strings.TrimSpace(string(peer)), "-pprof=sync", trace))
}
