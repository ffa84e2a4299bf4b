// Package holmes_test builds one program against mosn.io/holmes and against culprit's package holmes, changing only the
// import path, and compares what the two do.
package holmes_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	// The program is text, so these keep its modules in go.mod.
	_ "mosn.io/holmes/reporters/pyroscope_reporter"
	_ "mosn.io/pkg/log"
)

const theirs, ours = "mosn.io/holmes", "github.com/culprit-go/culprit/holmes"

// build compiles the program as if it were a package of this module.
func build(t *testing.T, importPath string) string {
	text, err := os.ReadFile("testdata/program.go.txt")
	if err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	source, overlay, program := filepath.Join(dir, "main.go"), filepath.Join(dir, "overlay.json"), filepath.Join(dir, "program")
	replace, _ := json.Marshal(map[string]map[string]string{"Replace": {"program/main.go": source}})
	for path, data := range map[string][]byte{source: []byte(strings.ReplaceAll(string(text), `"`+theirs, `"`+importPath)), overlay: replace} {
		if err := os.WriteFile(path, data, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if out, err := exec.Command("go", "build", "-overlay", overlay, "-o", program, "./program").CombinedOutput(); err != nil {
		t.Fatalf("against %s: %v\n%s", importPath, err, out)
	}
	return program
}

func TestSameProgramSameBehaviour(t *testing.T) {
	programs, dirs := []string{build(t, theirs), build(t, ours)}, []string{t.TempDir(), t.TempDir()}
	facts := make([][]string, len(programs))
	var both sync.WaitGroup
	for i, program := range programs {
		both.Go(func() {
			out, err := exec.Command(program, dirs[i]).Output()
			if err != nil {
				t.Error(err)
			}
			facts[i] = strings.Split(string(out), "\n")
		})
	}
	both.Wait()
	if !slices.Equal(facts[0], facts[1]) {
		t.Errorf("mosn.io/holmes:\n%s\nours:\n%s", strings.Join(facts[0], "\n"), strings.Join(facts[1], "\n"))
	}
	for _, file := range []string{"cpu.", "mem.", "GCHeap.heap-0.", "thread.thr-0.", "goroutine.thr-0.", "goroutine."} {
		if !slices.Contains(facts[1], "file "+file+"TIME.log") {
			t.Errorf("there is no dump %sTIME.log", file)
		}
	}
	if _, err := os.Stat(filepath.Join(dirs[1], "dumps", "incidents")); err != nil {
		t.Error("the recorder did not run:", err)
	}
}
