//go:build linux

package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"log"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/google/pprof/profile"
)

const (
	// warmUp covers the ten samples for which holmes is blind at its 5 s interval.
	warmUp = 56 * time.Second
	// saturateFor is how long a saturated service has been so when the fault comes.
	saturateFor = 6 * time.Second
	// leakShare is how much of the leak the heap profile of an OOM kill must show.
	leakShare = 0.85
)

var contenders = []string{"culprit", "holmes-5s", "holmes-1s"}

type result struct {
	caught, explained bool
	share             float64
	err               error
}

// catch runs the tries of one fault side by side, since they are mostly idle.
func catch(args []string) error {
	flags := flag.NewFlagSet("catch", flag.ExitOnError)
	tries := flags.Int("tries", 10, "tries for each tool and fault")
	only := flags.String("only", "", "the faults to run, with commas between")
	tools := flags.String("tools", strings.Join(contenders, ","), "the tools to run")
	explain := flags.String("explain", "", "the culprit command, to count how often its first finding names the function")
	keep := flags.Bool("keep", false, "keep the evidence, in the temporary directory")
	_ = flags.Parse(args)
	names := strings.Split(*tools, ",")
	fmt.Printf("| Fault | %s | explained |\n", strings.Join(names, " | "))
	for _, f := range faults {
		if *only != "" && !slices.Contains(strings.Split(*only, ","), f.name) {
			continue
		}
		results := make([][]result, len(names))
		var all sync.WaitGroup
		for i, watcher := range names {
			results[i] = make([]result, *tries)
			for n := range *tries {
				all.Go(func() { results[i][n] = try(f, watcher, *explain, *keep) })
			}
		}
		all.Wait()
		if err := printRow(f, results); err != nil {
			return err
		}
	}
	return nil
}

func printRow(f fault, results [][]result) error {
	row, explained := "| "+f.title, 0
	for _, tries := range results {
		caught, shares := 0, []float64{}
		for _, r := range tries {
			if r.err != nil {
				return r.err
			}
			if r.caught {
				caught++
			}
			if r.explained {
				explained++
			}
			shares = append(shares, r.share)
		}
		if row += fmt.Sprintf(" | %d/%d", caught, len(tries)); f.name == oomFault {
			row += fmt.Sprintf(" (median %.0f%% of the leak)", 100*median(shares))
		}
	}
	fmt.Printf("%s | %d |\n", row, explained)
	return nil
}

func try(f fault, watcher, explain string, keep bool) (r result) {
	release := func() {}
	if f.early {
		release = takeCore()
	}
	c, err := startChild(watcher, f.name)
	if err != nil {
		release()
		return result{err: err}
	}
	defer c.kill()
	if !keep {
		defer os.RemoveAll(c.dir)
	}
	if f.early {
		time.Sleep(2 * time.Second)
	} else {
		time.Sleep(warmUp + rand.N(5*time.Second)) // at any point between two of holmes's samples
		if f.busy > 0 {
			release = takeCore()
		}
	}
	release = sync.OnceFunc(release)
	defer release()
	if f.saturated {
		c.say("saturate")
		time.Sleep(saturateFor)
	}
	began := time.Now()
	c.say("fault")
	defer time.AfterFunc(f.busy, release).Stop()
	r = watch(f, c, began)
	c.kill()
	release()
	if r.caught && watcher == "culprit" && explain != "" {
		r.explained = explains(explain, c.dir, f.culprit)
	}
	if watcher == "culprit" && (!r.caught || explain != "" && !r.explained) {
		log.Printf("%s: caught %v, explained %v: %s", f.name, r.caught, r.explained, c.dir)
	}
	return r
}

// watch waits for the evidence, and stands in for the OOM killer.
func watch(f fault, c *child, began time.Time) (r result) {
	for time.Since(began) < f.wait && !c.gone() && !r.caught {
		if f.fatal {
			if c.memory("VmRSS") >= memoryLimit {
				c.kill()
			}
			time.Sleep(2 * time.Millisecond)
			continue
		}
		time.Sleep(max(f.wait/50, 250*time.Millisecond))
		r.caught = weigh(f, c.dir, began) >= f.weight
	}
	switch {
	case f.fatal && !c.gone():
		r.err = errors.New(f.name + ": the process survived")
	case f.name == oomFault:
		text, _ := io.ReadAll(c.out)
		totals := append([]string{"0"}, strings.Fields(string(text))...)
		leaked, _ := strconv.ParseFloat(totals[len(totals)-1], 64)
		r.share = float64(weigh(f, c.dir, began)) / leaked
		r.caught = r.share >= leakShare
	case f.fatal:
		r.caught = weigh(f, c.dir, began) > 0
	}
	return r
}

// weigh returns the culprit's greatest weight in any file saved since the fault began. The state that the recorder
// keeps of a living process does not count: it must have noticed the fault.
func weigh(f fault, dir string, began time.Time) (most int64) {
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return nil
		}
		if entry.IsDir() && strings.HasPrefix(entry.Name(), ".") && !f.fatal {
			return fs.SkipDir
		}
		info, err := entry.Info()
		if err != nil || entry.IsDir() || info.ModTime().Before(began.Add(-10*time.Millisecond)) || strings.HasPrefix(entry.Name(), "baseline") {
			return nil
		}
		data, _ := os.ReadFile(path)
		if f.column == "" && bytes.Contains(data, []byte(f.culprit+"(")) {
			most = 1
		} else if p, err := profile.ParseData(data); err == nil {
			most = max(most, weightIn(p, f))
		}
		return nil
	})
	return most
}

func weightIn(p *profile.Profile, f fault) (total int64) {
	column := slices.IndexFunc(p.SampleType, func(t *profile.ValueType) bool { return t.Type == f.column })
	for _, s := range p.Sample {
		if column >= 0 && slices.ContainsFunc(s.Location, func(l *profile.Location) bool {
			return slices.ContainsFunc(l.Line, func(line profile.Line) bool { return line.Function.Name == f.culprit })
		}) {
			total += s.Value[column]
		}
	}
	return total
}

func explains(command, dir, function string) bool {
	out, _ := exec.Command(command, "explain", "--format", "json", dir).Output()
	var verdict struct {
		Findings []struct{ Culprit struct{ Function string } }
	}
	return json.Unmarshal(out, &verdict) == nil && len(verdict.Findings) > 0 && verdict.Findings[0].Culprit.Function == function
}
