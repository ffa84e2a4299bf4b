package scenarios

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"example.com/scenarios/kit"
)

// A profile is a sample of a real process, which a busy machine can starve. So a scenario that comes out wrong is
// watched again for longer, as a user would do. A wrong detector fails at every length.
var watchFor = []time.Duration{2 * time.Second, 4 * time.Second, 8 * time.Second}

func TestScenarios(t *testing.T) {
	for _, s := range All() {
		if s.Rule == "" {
			continue // it has a test of its own
		}
		for _, fixed := range []bool{false, true} {
			t.Run(s.Name+kit.Pick(kit.Env{Fixed: fixed}, "/faulty", "/fixed"), func(t *testing.T) {
				if s.Shows&kit.InSockets != 0 {
					need(t, "ss")
				}
				shareIfIdle(t, s, fixed)
				for _, duration := range watchFor {
					err := (&trial{Scenario: s, fixed: fixed, dir: t.TempDir()}).run(duration)
					if err == nil {
						return
					}
					t.Logf("in %v: %v", duration, err)
				}
				t.Fail()
			})
		}
	}
}

// shareIfIdle lets a service that hardly uses the CPU run beside others of its kind.
func shareIfIdle(t *testing.T, s kit.Scenario, fixed bool) {
	if !kit.Pick(kit.Env{Fixed: fixed}, s.Busy, s.BusyFixed) {
		t.Parallel()
	}
}

// trial is one run of a scenario.
type trial struct {
	kit.Scenario
	fixed bool
	dir   string
}

func (t *trial) run(duration time.Duration) error {
	r, err := kit.Start(scenarioProgram, t.Scenario, t.fixed, t.dir)
	if err != nil {
		return err
	}
	defer r.Stop()
	r.Load()
	if t.Shows&kit.Dies != 0 && !t.fixed {
		select {
		case <-r.Exited:
		case <-time.After(5 * duration):
		}
		return t.check("its log", true, r.Log)
	}

	saved := filepath.Join(t.dir, "saved")
	live, err := explain(".", "--duration", duration.String(), "--save", saved, r.Address)
	if err != nil {
		return err
	}
	alone, err := t.collect(r, saved)
	if err != nil {
		return err
	}
	r.Stop()
	var errs []error
	if t.Shows&kit.InSockets == 0 {
		errs = append(errs, t.judge("its URL", live, true))
	}
	errs = append(errs, t.check("what was saved", true, saved))
	for _, file := range alone {
		// A gctrace has no lines, and net/http's own goroutines do not lead to one.
		hasLine := file != r.Log && t.Shows&kit.InSockets == 0
		errs = append(errs, t.check(filepath.Base(file)+" alone", hasLine, file))
	}
	return errors.Join(errs...)
}

// collect adds the sockets to what was saved, and returns the files that should each show the fault alone.
func (t *trial) collect(r *kit.Run, saved string) (alone []string, err error) {
	for way, page := range map[kit.Evidence]string{kit.InDump: "2", kit.InProfile: "0"} {
		if t.Shows&way == 0 {
			continue
		}
		body, err := kit.Get(context.Background(), http.DefaultTransport, "http://"+r.Address+"/debug/pprof/goroutine?debug="+page)
		file := filepath.Join(t.dir, "goroutine-debug"+page)
		if err := errors.Join(err, os.WriteFile(file, body, 0o600)); err != nil {
			return nil, err
		}
		alone = append(alone, file)
	}
	if t.Shows&kit.InLog != 0 && t.Shows&kit.Dies == 0 {
		alone = append(alone, r.Log)
	}
	if t.Shows&kit.InSockets != 0 {
		port := r.Upstream.Listener.Addr().(*net.TCPAddr).Port
		listing, err := exec.Command("ss", "-tan", fmt.Sprintf("dport = :%d or sport = :%[1]d", port)).Output()
		return alone, errors.Join(err, os.WriteFile(filepath.Join(saved, "sockets"), listing, 0o600))
	}
	return alone, nil
}

// check explains a path with the source at hand, and without it.
func (t *trial) check(what string, hasLine bool, path string) error {
	from := func(dir, what string) error {
		v, err := explain(dir, path)
		if err != nil {
			return err
		}
		return t.judge(what, v, hasLine)
	}
	if t.NeedsSource && !t.fixed {
		return from(".", what)
	}
	without := make(chan error)
	go func() { without <- from(t.dir, what+", without the source") }()
	return errors.Join(from(".", what), <-without)
}

func (t *trial) judge(what string, v verdict, hasLine bool) (err error) {
	if t.fixed {
		err = v.healthy()
	} else if err = v.finds(t.Rule); err == nil && (hasLine || v.Findings[0].Culprit.Function != "") {
		err = v.blames(t.Name)
	}
	if err != nil {
		return fmt.Errorf("from %s: %w", what, err)
	}
	return nil
}
