// Package holmes offers the API of mosn.io/holmes v1.0.2 on culprit's recorder. A program moves over by changing its
// import path. It then gets the dump files and reports that its rules ask for, as before, and also the recorder's
// incidents, in the directory "incidents" under the dump path. docs/holmes.md lists each difference.
//
// New code should use package culprit.
package holmes

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
)

// Holmes writes a profile when one of its rules fires. Every rule starts disabled. Its methods are safe for concurrent
// use.
type Holmes struct {
	// Mutex is held while starting and stopping.
	sync.Mutex

	changing sync.Mutex
	settings atomic.Pointer[settings]

	judges [numKinds]judge
	run    *run
	// reports is nil while stopped.
	reports atomic.Pointer[chan report]
}

// New returns a Holmes that is not yet running.
func New(opts ...Option) (*Holmes, error) {
	h := &Holmes{}
	h.settings.Store(defaults())
	if err := h.Set(opts...); err != nil {
		return nil, err
	}
	return h, nil
}

// Set applies options, also while running. It stops at the first that is bad.
func (h *Holmes) Set(opts ...Option) (err error) {
	h.change(func(s *settings) {
		for i := 0; i < len(opts) && err == nil; i++ {
			err = opts[i].apply(s)
		}
	})
	return err
}

func (h *Holmes) change(edit func(*settings)) *Holmes {
	h.changing.Lock()
	defer h.changing.Unlock()
	next := *h.settings.Load()
	edit(&next)
	h.settings.Store(&next)
	return h
}

// Start starts the rules, and the recorder unless the process has one already.
func (h *Holmes) Start() {
	h.Lock()
	defer h.Unlock()
	if h.run != nil {
		h.Errorf("[Holmes] Start: already running")
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	h.run = &run{Holmes: h, cancel: cancel}
	reports := make(chan report, maxReports)
	h.reports.Store(&reports)
	h.run.start(ctx, reports)
}

// Stop stops the rules, and the recorder if Start started it. Reports that are queued are still sent.
func (h *Holmes) Stop() {
	h.Lock()
	defer h.Unlock()
	if h.run == nil {
		h.Warnf("[Holmes] Stop: not running")
		return
	}
	h.run.stop()
	h.run = nil
}

// EnableDump returns an error if so much CPU, in percent, forbids dumps under WithCPUMax.
func (h *Holmes) EnableDump(curCPU int) error {
	if most := h.settings.Load().cpuMax; most != 0 && curCPU >= most {
		return fmt.Errorf("CPU is at %d%%, and WithCPUMax forbids dumps from %d%%", curCPU, most)
	}
	return nil
}

func (h *Holmes) enable(k kind, on bool) *Holmes {
	return h.change(func(s *settings) { s.rules[k].Enable = on })
}

// EnableCPUDump turns the CPU rule on.
func (h *Holmes) EnableCPUDump() *Holmes { return h.enable(cpuDump, true) }

// DisableCPUDump turns the CPU rule off.
func (h *Holmes) DisableCPUDump() *Holmes { return h.enable(cpuDump, false) }

// EnableMemDump turns the memory rule on.
func (h *Holmes) EnableMemDump() *Holmes { return h.enable(memDump, true) }

// DisableMemDump turns the memory rule off.
func (h *Holmes) DisableMemDump() *Holmes { return h.enable(memDump, false) }

// EnableGCHeapDump turns the GC heap rule on.
func (h *Holmes) EnableGCHeapDump() *Holmes { return h.enable(gcHeapDump, true) }

// DisableGCHeapDump turns the GC heap rule off.
func (h *Holmes) DisableGCHeapDump() *Holmes { return h.enable(gcHeapDump, false) }

// EnableGoroutineDump turns the goroutine rule on.
func (h *Holmes) EnableGoroutineDump() *Holmes { return h.enable(goroutineDump, true) }

// DisableGoroutineDump turns the goroutine rule off.
func (h *Holmes) DisableGoroutineDump() *Holmes { return h.enable(goroutineDump, false) }

// EnableThreadDump turns the thread rule on.
func (h *Holmes) EnableThreadDump() *Holmes { return h.enable(threadDump, true) }

// DisableThreadDump turns the thread rule off.
func (h *Holmes) DisableThreadDump() *Holmes { return h.enable(threadDump, false) }

// EnableShrinkThread is accepted and logged. Threads are not shrunk: a pile-up is an incident, which names its cause.
func (h *Holmes) EnableShrinkThread() *Holmes {
	h.Warnf("[Holmes] thread shrinking is not supported, and is ignored")
	return h
}

// DisableShrinkThread does nothing.
func (h *Holmes) DisableShrinkThread() *Holmes { return h }

// EnableProfileReporter resumes reports, if there is a reporter.
func (h *Holmes) EnableProfileReporter() {
	if h.change(func(s *settings) { s.reporting = s.reporter != nil }).settings.Load().reporter == nil {
		h.Infof("[Holmes] there is no reporter to enable")
	}
}

// DisableProfileReporter suspends reports. Dumps go on.
func (h *Holmes) DisableProfileReporter() { h.change(func(s *settings) { s.reporting = false }) }
