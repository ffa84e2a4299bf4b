// Command tutorial takes a faulty service through the whole loop: load, verdict, fix, compare.
//
//	go run ./tutorial worker
//	go run ./tutorial features
package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"example.com/scenarios/kit"
	"example.com/scenarios/tutorial/features"
	"example.com/scenarios/tutorial/worker"
)

// lesson is a service, how to load it, and what its fix is.
type lesson struct {
	kit.Scenario
	load []string
	fix  string
}

func main() {
	kit.ServeIfChild([]kit.Scenario{worker.Scenario, features.Scenario("", 0)})
	culprit := flag.String("culprit", "", "the culprit `program` (default: built from this clone)")
	dir := flag.String("dir", "", "keep the runs in this new `directory` (default: a temporary one, which is not removed)")
	stage := flag.Duration("stage", 0, "the length of a stage, and of the feature service's minute (default: 3s for worker, 10s for features)")
	flag.Parse()
	if err := run(flag.Arg(0), *culprit, *dir, *stage, flag.Args()[min(1, flag.NArg()):]); err != nil {
		fmt.Fprintln(os.Stderr, "tutorial:", err)
		os.Exit(1)
	}
}

// run passes the further arguments on to culprit load.
func run(name, culprit, dir string, stage time.Duration, further []string) (err error) {
	var l lesson
	switch name {
	case "worker":
		l = lesson{
			worker.Scenario,
			[]string{"--find-limit", "--rate", "50", "--slo", "p99=100ms", "--duration", cmp.Or(stage, 3*time.Second).String()},
			"tutorial/worker/after.go: the fastest compression from a pool, no reflection, one write; and gctune",
		}
	case "features":
		store := httptest.NewServer(features.Store())
		defer store.Close()
		stage = cmp.Or(stage, 10*time.Second)
		l = lesson{
			features.Scenario(store.URL, stage),
			[]string{"--rate", "400", "--slo", "p99=50ms", "--warmup", "2s", "--duration", stage.String(), "--repeat", "3"},
			"tutorial/features/after.go: hedge for the store's tail, cache for the map, gctune, and a struct for the JSON",
		}
	default:
		return errors.New("name a service: worker or features")
	}
	l.load = append(l.load, further...)
	if dir == "" {
		if dir, err = os.MkdirTemp("", "tutorial-"+name); err != nil {
			return err
		}
	}
	if culprit == "" {
		culprit = filepath.Join(dir, "culprit")
		if out, err := exec.Command("go", "build", "-o", culprit, "github.com/culprit-go/culprit/cmd/culprit").CombinedOutput(); err != nil {
			return fmt.Errorf("building culprit: %w: %s", err, out)
		}
	}
	return l.teach(culprit, dir)
}

func (l lesson) teach(culprit, dir string) error {
	before, after := filepath.Join(dir, "before"), filepath.Join(dir, "after")
	fmt.Println("== 1. Load the service, and read the verdict")
	if err := l.measure(culprit, false, before); err != nil {
		return err
	}
	fmt.Printf("\n== 2. Fix it\n\n%s\n\n== 3. Load it again\n", l.fix)
	if err := l.measure(culprit, true, after); err != nil {
		return err
	}
	fmt.Println("\n== 4. Compare")
	return errors.Join(show(culprit, "compare", before, after), show(culprit, "compare", before, after, "-o", filepath.Join(dir, "change.html")))
}

func (l lesson) measure(culprit string, fixed bool, into string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	scratch, err := os.MkdirTemp("", "tutorial-service")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	service, err := kit.Start(self, l.Scenario, fixed, scratch)
	if err != nil {
		return err
	}
	defer service.Stop()
	return show(culprit, slices.Concat([]string{"load", service.Address}, l.load, []string{"--pprof", service.Address, "-o", into})...)
}

// show prints a command as it would be typed, and runs it.
func show(culprit string, args ...string) error {
	fmt.Printf("\n$ culprit %s\n", strings.Join(args, " "))
	cmd := exec.Command(culprit, args...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	return cmd.Run()
}
