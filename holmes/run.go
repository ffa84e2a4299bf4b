package holmes

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"runtime/pprof"
	"sync"
	"time"

	"github.com/culprit-go/culprit"
	"github.com/culprit-go/culprit/internal/limits"
	"github.com/culprit-go/culprit/internal/sense"
	"github.com/culprit-go/culprit/internal/tap"
)

const (
	// glance is how often the recorder's sample is looked at, for new GC cycles and for the CPU's last second.
	glance    = 100 * time.Millisecond
	cpuWindow = time.Second
)

// run is the time from one Start to its Stop.
type run struct {
	*Holmes
	cancel  context.CancelFunc
	working sync.WaitGroup
	sending chan struct{}

	// recorder is nil while the process's recorder is someone else's.
	recorder *culprit.Recorder
	applied  *settings
	dir      string
	machine  float64

	past   *sense.Ring
	cycles float64
	// profiled carries the end of the CPU dump in progress, and is nil if there is none.
	profiled chan bool
}

func (r *run) start(ctx context.Context, reports chan report) {
	reader := limits.Open()
	r.machine, r.past = float64(reader.Limits().Machine), sense.NewRing(glance, int(2*cpuWindow/glance))
	reader.Close()
	r.dir = os.Getenv("CULPRIT_DIR")
	if path := r.settings.Load().DumpPath; r.dir == "" && path != defaultDumpPath {
		r.dir = filepath.Join(path, "incidents")
	}
	if s, ok := r.sample(); ok {
		r.cycles = s.V[sense.GCCycles]
	}
	r.working.Go(func() { r.loop(ctx) })
	r.sending = make(chan struct{})
	go r.sendReports(reports, r.sending)
}

func (r *run) stop() {
	r.cancel()
	r.working.Wait()
	r.reports.Store(nil)
	// The reporter is not waited for: it may be stuck, or be the one who is calling Stop.
	close(r.sending)
	if err := r.recorder.Close(); err != nil {
		r.Errorf("%v", err)
	}
}

// sample returns the recorder's latest. It starts a recorder if the process has none, as when its owner has closed it.
func (r *run) sample() (sense.Sample, bool) {
	s := r.settings.Load()
	config := culprit.Config{Dir: r.dir, CPULimit: max(s.cores, 0), Logger: slog.New(logHandler{h: r.Holmes})}
	if s.memoryLimit >= 1<<20 {
		config.MemoryLimit = int64(min(s.memoryLimit, math.MaxInt64))
	}
	if _, running := tap.Latest(); !running {
		var err error
		if r.recorder, err = culprit.Start(config); err != nil && r.dir != "" {
			r.Errorf("%v; using the default directory", err)
			r.dir = ""
		}
	} else if r.recorder != nil && s != r.applied {
		if err := r.recorder.Update(config); err != nil {
			r.Errorf("%v", err)
		}
	}
	r.applied = s
	return tap.Latest()
}

func (r *run) loop(ctx context.Context) {
	ticker := time.NewTicker(glance)
	defer ticker.Stop()
	for last := time.Now(); ; {
		select {
		case <-ctx.Done():
			return
		case written := <-r.profiled:
			if r.profiled = nil; written {
				r.rest(cpuDump)
			}
		case now := <-ticker.C:
			s, ok := r.sample()
			if !ok {
				continue
			}
			r.past.Add(&s)
			r.judgeCycles(&s)
			if now.Sub(last) >= r.settings.Load().interval-glance/2 {
				last = now
				r.judgeInterval(ctx, &s)
			}
		}
	}
}

func (r *run) percentOfMemory(bytes float64, s *sense.Sample) int {
	set := r.settings.Load()
	limit := cmp.Or(float64(set.memoryLimit), r.machine, math.Inf(1))
	if set.memoryLimit == 0 && set.useCgroup && s.Has(sense.MemoryLimit) {
		limit = s.V[sense.MemoryLimit]
	}
	return int(100 * bytes / limit)
}

func (r *run) percentOfCPU(s *sense.Sample) int {
	cores := float64(runtime.NumCPU())
	switch set := r.settings.Load(); {
	case set.cores > 0:
		cores = set.cores
	case set.useProcs:
		cores = float64(runtime.GOMAXPROCS(0))
	case set.useCgroup && s.V[sense.Quota] > 0:
		cores = s.V[sense.Quota]
	}
	earlier := cmp.Or(r.past.Before(s.Time.Add(-cpuWindow)), r.past.Back(r.past.Len()-1))
	if busy := s.Rate(sense.CPUSeconds, earlier); busy > 0 {
		return int(100 * busy / cores)
	}
	return 0
}

func (r *run) judgeInterval(ctx context.Context, s *sense.Sample) {
	cpu := r.percentOfCPU(s)
	r.judges[cpuDump].observe(cpu)
	r.judges[memDump].observe(r.percentOfMemory(cmp.Or(s.Or0(sense.RSS), s.Or0(sense.GoMemory)), s))
	r.judges[threadDump].observe(pprof.Lookup("threadcreate").Count())
	r.judges[goroutineDump].observe(runtime.NumGoroutine())
	if n := len(r.judges[cpuDump].recent); n < warmUp {
		r.Debugf("[Holmes] warming up cycle : %d", n)
		return
	}
	if err := r.EnableDump(cpu); err != nil {
		r.Infof("[Holmes] unable to dump: %v", err)
		return
	}
	if d, ok := r.judge(memDump); ok {
		r.dump(d)
		r.rest(memDump)
	}
	if r.profiled == nil {
		if d, ok := r.judge(cpuDump); ok {
			done := make(chan bool, 1)
			r.profiled = done
			r.working.Go(func() { done <- r.dumpCPU(ctx, d) })
		}
	}
	if d, ok := r.judge(threadDump); ok {
		d.eventID = fmt.Sprint("thr-", r.judges[threadDump].fired)
		r.dump(d)
		r.rest(threadDump)
		d.kind = goroutineDump
		if r.dump(d); r.settings.Load().rules[goroutineDump].Enable {
			r.rest(goroutineDump)
		}
	}
	if d, ok := r.judge(goroutineDump); ok {
		r.dump(d)
		r.rest(goroutineDump)
	}
}

// judgeCycles judges the GC heap rule if a cycle has ended. Of several in one glance, only the last has a known size.
func (r *run) judgeCycles(s *sense.Sample) {
	j, ended := &r.judges[gcHeapDump], int(s.Or0(sense.GCCycles)-r.cycles)
	if r.cycles = s.Or0(sense.GCCycles); ended <= 0 || !r.settings.Load().rules[gcHeapDump].Enable {
		return
	}
	value := r.percentOfMemory(s.Or0(sense.HeapLive), s)
	for range min(ended, warmUp) - 1 {
		if len(j.recent) > 0 {
			j.observe(j.recent[len(j.recent)-1])
		} else {
			j.observe(value)
		}
	}
	if j.observe(value); len(j.recent) < warmUp {
		r.Debugf("[Holmes] GC cycle warming up : %d", len(j.recent))
		return
	}
	if d, ok := r.judge(gcHeapDump); ok {
		d.eventID = fmt.Sprint("heap-", j.fired)
		r.dump(d)
		if j.again = !j.again; !j.again {
			r.rest(gcHeapDump)
		}
	}
}

// judge logs what a rule makes of its latest value, and returns the dump that it asks for.
func (r *run) judge(k kind) (d dump, fires bool) {
	s, j := r.settings.Load(), &r.judges[k]
	if !s.rules[k].Enable {
		return d, false
	}
	if time.Now().Before(j.resting) {
		r.Debugf("[Holmes] %s dump is in cooldown", kinds[k].name)
		return d, false
	}
	most := NotSupportTypeMaxConfig
	if k == goroutineDump {
		most = s.maxGoroutines
	}
	scene := j.scene(s.rules[k])
	d = dump{kind: k, scene: scene, reason: scene.reason(most)}
	line := func(outcome string) string {
		return fmt.Sprintf(UniformLogFormat, outcome, kinds[k].name, scene.TriggerMin, scene.TriggerDiff, scene.TriggerAbs,
			most, j.recent, scene.CurVal)
	}
	if !d.reason.fires() && !j.again {
		r.Infof("%s", line("NODUMP"))
		return d, false
	}
	r.Alertf(kinds[k].alert, "%s", line("pprof"))
	return d, true
}

func (r *run) rest(k kind) {
	r.judges[k].resting = time.Now().Add(r.settings.Load().rules[k].CoolDown)
	r.judges[k].fired++
}
