package scenarios

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"example.com/scenarios/kit"
	"example.com/scenarios/latency"
)

// latencyRules has the rule for each scenario of package latency, and words that its finding must have.
var latencyRules = map[string]struct{ rule, says string }{
	"hidden-timers": {"timer-delay", "on 2 timers in other goroutines"},
	"batch-delay":   {"timer-delay", "on a timer in another goroutine"},
	"hidden-sleep":  {"timer-delay", "asleep"},
	"held-lock":     {"lock-wait", "held across a network call"},
	"few-workers":   {"pool-queue", "queueing"},
	"one-by-one":    {"serial-calls", "12 calls"},
	"long-tail":     {"slow-tail", "usually answers"},
	"expiry-burst":  {"assist-burst", "in bursts"},
	"starved":       {"cpu-starvation", "waiting for a CPU"},
}

// TestLatency explains each scenario from a plain trace and nothing else.
func TestLatency(t *testing.T) {
	run := func(name string, s kit.Scenario, fixed bool) {
		t.Run(name, func(t *testing.T) {
			shareIfIdle(t, s, fixed)
			for _, duration := range watchFor {
				v, err := traced(s, fixed, duration, t.TempDir())
				if err == nil {
					err = judgeLatency(v, s.Name, fixed)
				}
				if err == nil {
					t.Log(v)
					return
				}
				t.Logf("in %v: %v", duration, err)
			}
			t.Fail()
		})
	}
	for _, s := range latency.Scenarios() {
		run(s.Name+"/faulty", s, false)
		run(s.Name+"/fixed", s, true)
	}
	for _, s := range latency.Healthy() {
		run(s.Name, s, true)
	}
}

func judgeLatency(v verdict, name string, fixed bool) error {
	if fixed {
		return v.healthy()
	}
	want := latencyRules[name]
	if err := v.finds(want.rule); err != nil {
		return err
	}
	if !strings.Contains(v.Findings[0].Title, want.says) {
		return fmt.Errorf("want a title with %q, got %v", want.says, v)
	}
	return v.blames(name)
}

func traced(s kit.Scenario, fixed bool, duration time.Duration, dir string) (verdict, error) {
	r, err := kit.Start(scenarioProgram, s, fixed, dir)
	if err != nil {
		return verdict{}, err
	}
	r.Load()
	body, err := kit.Get(context.Background(), http.DefaultTransport, fmt.Sprintf("http://%s/debug/pprof/trace?seconds=%v", r.Address, duration.Seconds()))
	r.Stop()
	file := filepath.Join(dir, "trace.out")
	if err := errors.Join(err, os.WriteFile(file, body, 0o600)); err != nil {
		return verdict{}, err
	}
	return explain(".", file)
}

// TestLatencyByURL checks that watching a service finds what only its trace shows.
func TestLatencyByURL(t *testing.T) {
	t.Parallel()
	s, err := kit.Find(All(), "hidden-timers")
	if err != nil {
		t.Fatal(err)
	}
	r, err := kit.Start(scenarioProgram, s, false, t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	defer r.Stop()
	r.Load()
	for _, duration := range watchFor[1:] {
		var v verdict
		if v, err = explain(".", "--duration", duration.String(), r.Address); err == nil {
			if err = judgeLatency(v, s.Name, false); err == nil {
				return
			}
		}
	}
	t.Error(err)
}
