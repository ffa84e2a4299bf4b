package holmes

import (
	"fmt"
	"time"
)

// Option is a setting for New or Set.
type Option interface{ apply(*settings) error }

type settings struct {
	DumpOptions
	logger Logger

	rules         [numKinds]rule
	maxGoroutines int
	cpuMax        int

	interval, cpuSampling time.Duration

	cores               float64
	memoryLimit         uint64
	useCgroup, useProcs bool

	reporter  ProfileReporter
	reporting bool
}

const defaultDumpPath = "/tmp"

func defaults() *settings {
	return &settings{
		DumpOptions: DumpOptions{DumpPath: defaultDumpPath}, logger: NewStdLogger(),
		interval: 5 * time.Second, cpuSampling: 5 * time.Second,
		rules: [numKinds]rule{
			cpuDump:       {TriggerMin: 10, TriggerDiff: 25, TriggerAbs: 70, CoolDown: time.Minute},
			memDump:       {TriggerMin: 10, TriggerDiff: 25, TriggerAbs: 80, CoolDown: time.Minute},
			gcHeapDump:    {TriggerMin: 10, TriggerDiff: 20, TriggerAbs: 40, CoolDown: time.Minute},
			threadDump:    {TriggerMin: 10, TriggerDiff: 25, TriggerAbs: 70, CoolDown: time.Hour},
			goroutineDump: {TriggerMin: 3000, TriggerDiff: 20, TriggerAbs: 200_000, CoolDown: 10 * time.Minute},
		},
	}
}

// dumpForm is the debug parameter of runtime/pprof.
type dumpForm int

const (
	binaryForm dumpForm = iota
	textForm
)

// DumpOptions are the settings for dump files. No function takes them.
type DumpOptions struct {
	DumpPath        string
	DumpProfileType dumpForm
	DumpFullStack   bool
	DumpToLogger    bool
}

// ShrinkThrOptions is kept so that programs which name it compile.
type ShrinkThrOptions struct {
	Enable    bool
	Threshold int
	Delay     time.Duration
}

// ReporterOptions is kept so that programs which name it compile.
type ReporterOptions struct{}

// edit is an Option that cannot fail.
type edit func(*settings)

func (e edit) apply(s *settings) error {
	e(s)
	return nil
}

// span is an Option that sets a duration from text.
type span struct {
	option, text string
	field        func(*settings) *time.Duration
}

func (o span) apply(s *settings) error {
	d, err := time.ParseDuration(o.text)
	if err != nil || d <= 0 {
		return fmt.Errorf("holmes: %s(%q) needs a positive duration, such as \"5s\"", o.option, o.text)
	}
	*o.field(s) = d
	return nil
}

// WithCollectInterval sets the time between two looks at the rules. The default is "5s".
func WithCollectInterval(interval string) Option {
	return span{"WithCollectInterval", interval, func(s *settings) *time.Duration { return &s.interval }}
}

// WithCPUSamplingTime sets the length of a CPU dump. The default is "5s".
func WithCPUSamplingTime(duration string) Option {
	return span{"WithCPUSamplingTime", duration, func(s *settings) *time.Duration { return &s.cpuSampling }}
}

func withRule(k kind, least, diff, abs int, coolDown time.Duration) edit {
	return func(s *settings) { s.rules[k].Set(least, abs, diff, coolDown) }
}

// WithCPUDump sets the CPU rule, in percent of the cores. A rule fires when its value is at least least, and either
// above abs or diff percent above the mean of its last ten values. It then rests for coolDown.
func WithCPUDump(least, diff, abs int, coolDown time.Duration) Option {
	return withRule(cpuDump, least, diff, abs, coolDown)
}

// WithMemDump sets the memory rule, on RSS in percent of the memory limit.
func WithMemDump(least, diff, abs int, coolDown time.Duration) Option {
	return withRule(memDump, least, diff, abs, coolDown)
}

// WithGCHeapDump sets the rule on the live heap after each GC cycle, in percent of the memory limit. It dumps twice, a
// cycle apart.
func WithGCHeapDump(least, diff, abs int, coolDown time.Duration) Option {
	return withRule(gcHeapDump, least, diff, abs, coolDown)
}

// WithThreadDump sets the rule on the number of threads. It dumps the goroutines too.
func WithThreadDump(least, diff, abs int, coolDown time.Duration) Option {
	return withRule(threadDump, least, diff, abs, coolDown)
}

// WithGoroutineDump sets the rule on the number of goroutines. From most on it does not fire, unless that is zero.
func WithGoroutineDump(least, diff, abs, most int, coolDown time.Duration) Option {
	return edit(func(s *settings) {
		withRule(goroutineDump, least, diff, abs, coolDown)(s)
		s.maxGoroutines = most
	})
}

// WithCPUMax forbids dumps, other than the GC heap rule's, from this percentage of CPU on. Zero forbids none.
func WithCPUMax(percent int) Option { return edit(func(s *settings) { s.cpuMax = percent }) }

// WithShrinkThread is accepted and has no effect. See EnableShrinkThread.
func WithShrinkThread(int, time.Duration) Option { return edit(func(*settings) {}) }

// WithDumpPath sets the directory for dumps. The default is /tmp.
func WithDumpPath(dumpPath string) Option { return edit(func(s *settings) { s.DumpPath = dumpPath }) }

// WithBinaryDump writes dumps in pprof's binary form, which is the default.
func WithBinaryDump() Option { return edit(func(s *settings) { s.DumpProfileType = binaryForm }) }

// WithTextDump writes dumps, other than the CPU's, in the debug=1 text form.
func WithTextDump() Option { return edit(func(s *settings) { s.DumpProfileType = textForm }) }

// WithFullStack keeps all of a text dump, instead of its first TrimResultTopN stacks.
func WithFullStack(isFull bool) Option { return edit(func(s *settings) { s.DumpFullStack = isFull }) }

// WithDumpToLogger writes each dump to the log as well.
func WithDumpToLogger(on bool) Option { return edit(func(s *settings) { s.DumpToLogger = on }) }

// WithCGroup measures CPU and memory against the cgroup's limits, instead of the machine's size.
func WithCGroup(useCGroup bool) Option { return edit(func(s *settings) { s.useCgroup = useCGroup }) }

// WithGoProcAsCPUCore measures CPU against GOMAXPROCS. It wins over WithCGroup.
func WithGoProcAsCPUCore(enabled bool) Option {
	return edit(func(s *settings) { s.useProcs = enabled })
}

// WithCPUCore measures CPU against so many cores, whatever else is set.
func WithCPUCore(cpuCore float64) Option { return edit(func(s *settings) { s.cores = cpuCore }) }

// WithMemoryLimit measures memory against so many bytes, whatever else is set.
func WithMemoryLimit(limit uint64) Option { return edit(func(s *settings) { s.memoryLimit = limit }) }

// WithLogger sets the log. Nil turns it off, and the default is NewStdLogger.
func WithLogger(logger Logger) Option { return edit(func(s *settings) { s.logger = logger }) }

// WithProfileReporter sends each dump to r, and turns reports on. Nil changes nothing.
func WithProfileReporter(r ProfileReporter) Option {
	return edit(func(s *settings) {
		if r != nil {
			s.reporter, s.reporting = r, true
		}
	})
}
