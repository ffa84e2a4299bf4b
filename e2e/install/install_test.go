// Package install_test follows the README as a new user would.
package install_test

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func run(t *testing.T, dir string, args ...string) string {
	t.Helper()
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", args, err, out)
	}
	return string(out)
}

func TestInstallFromAClone(t *testing.T) {
	for _, program := range []string{"git", "make"} {
		if _, err := exec.LookPath(program); err != nil && os.Getenv("CULPRIT_TEST_ALL") == "1" {
			t.Fatalf("%s is not installed", program)
		} else if err != nil {
			t.Skipf("%s is not installed", program)
		}
	}
	root, err := filepath.Abs("../..")
	if err != nil {
		t.Fatal(err)
	}
	if _, err := os.Stat(filepath.Join(root, ".git")); err != nil {
		t.Skip("this is not a git checkout")
	}
	home, elsewhere := t.TempDir(), t.TempDir()
	clone, culprit := filepath.Join(home, "culprit"), filepath.Join(home, "bin", "culprit")
	t.Setenv("GOBIN", filepath.Dir(culprit))
	run(t, home, "git", "clone", "--quiet", "--depth=1", "file://"+filepath.ToSlash(root), clone)
	run(t, clone, "make", "install")
	stamp := strings.TrimSpace(run(t, clone, "git", "describe", "--tags", "--always"))
	if err := os.RemoveAll(clone); err != nil {
		t.Fatal(err)
	}

	if got := run(t, elsewhere, culprit, "version"); !strings.HasPrefix(got, "culprit "+stamp+" ") {
		t.Errorf("the version is %q, want %s", got, stamp)
	}
	t.Setenv("TMPDIR", elsewhere)
	got := run(t, elsewhere, culprit, "demo")
	for _, want := range []string{"[lock-convoy]", "shop.(*Stock).Reserve", "http.Get(s.warehouse"} {
		if !strings.Contains(got, want) {
			t.Errorf("the demo does not show %q:\n%s", want, got)
		}
	}
}

func TestManualLinksLeadSomewhere(t *testing.T) {
	root := os.DirFS("../..")
	pages, err := fs.Glob(root, "docs/*.md")
	if err != nil || len(pages) == 0 {
		t.Fatal("no manual", err)
	}
	link := regexp.MustCompile(`\]\(([\w./-]+)(#[\w-]+)?\)`)
	linked := map[string]bool{}
	for _, page := range append(pages, "README.md") {
		text, err := fs.ReadFile(root, page)
		if err != nil {
			t.Fatal(err)
		}
		for _, m := range link.FindAllStringSubmatch(string(text), -1) {
			target := filepath.ToSlash(filepath.Join(filepath.Dir(page), m[1]))
			linked[target] = true
			if _, err := fs.Stat(root, target); err != nil {
				t.Errorf("%s links to %s: %v", page, m[1], err)
			}
		}
	}
	for _, page := range pages {
		if !linked[page] {
			t.Errorf("nothing links to %s", page)
		}
	}
}
