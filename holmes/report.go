package holmes

import "time"

// ProfileReporter is sent each dump, one at a time, on a goroutine of its own. pType is "cpu", "heap", "goroutine" or
// "threadcreate".
type ProfileReporter interface {
	Report(pType string, filename string, reason ReasonType, eventID string, sampleTime time.Time, pprofBytes []byte, scene Scene) error
}

// maxReports bounds the reports that wait for a slow reporter. Further ones are dropped.
const maxReports = 32

// report is one call of a reporter.
type report func(ProfileReporter) error

// ReportProfile queues a report, if h is running and reports are on. It never waits.
func (h *Holmes) ReportProfile(pType string, filename string, reason ReasonType, eventID string, sampleTime time.Time, pprofBytes []byte, scene Scene) {
	if filename == "" {
		h.Errorf("[Holmes] a report of type %s has no file name", pType)
		return
	}
	queue := h.reports.Load()
	if queue == nil || !h.settings.Load().reporting {
		return
	}
	select {
	case *queue <- func(r ProfileReporter) error {
		return r.Report(pType, filename, reason, eventID, sampleTime, pprofBytes, scene)
	}:
	default:
		h.Warnf("[Holmes] the reporter is %d reports behind, so this one is dropped", maxReports)
	}
}

// sendReports runs until stopped is closed and the queue is empty.
func (h *Holmes) sendReports(queue <-chan report, stopped <-chan struct{}) {
	for {
		select {
		case next := <-queue:
			h.send(next)
		case <-stopped:
			for len(queue) > 0 {
				h.send(<-queue)
			}
			return
		}
	}
}

func (h *Holmes) send(next report) {
	defer func() {
		if v := recover(); v != nil {
			h.Errorf("[Holmes] the reporter panicked: %v", v)
		}
	}()
	if err := next(h.settings.Load().reporter); err != nil {
		h.Infof("[Holmes] the report failed: %v", err)
	}
}
