package diagnose

import "github.com/culprit-go/culprit/internal/evidence"

// busyLoop finds a goroutine that checks for work without ever waiting for it.
var busyLoop = Detector{
	Rule:    "busy-loop",
	Class:   CPU,
	Needs:   evidence.CPU,
	Summary: "a select or polling loop that never blocks",
	Advice: "Block instead of polling: drop the select's default case, or wait on a channel, a sync.Cond or a timer. " +
		"A closed channel is always ready, so check ok and leave the loop, and return on ctx.Done().",
	Run: findBusyLoops,
}

var (
	polls = prefixes{
		"runtime.selectnbrecv", "runtime.selectnbsend", "runtime.selectgo", "runtime.chanrecv", "runtime.chanlen",
		"runtime.Gosched", "time.Now", "time.Since", "time.Until", "time.Time.Before", "time.Time.After",
		"context.(*cancelCtx).Done", "context.(*cancelCtx).Err", "context.backgroundCtx", "context.emptyCtx",
		"sync.(*Mutex).TryLock", "sync/atomic.(*Bool).Load", "sync/atomic.(*Int32).Load", "sync/atomic.(*Int64).Load",
		"sync/atomic.(*Uint32).Load", "sync/atomic.(*Uint64).Load",
	}
	// handOffs show that a channel operation really met another goroutine.
	handOffs = prefixes{"runtime.gopark", "runtime.goready", "runtime.send", "runtime.recv", "runtime.typedmemmove"}
	// yields run on the scheduler's own stack, which does not lead back to the caller.
	yields    = prefixes{"runtime.gosched_m", "runtime.goschedImpl"}
	preempted = prefixes{"runtime.gopreempt_m"}
)

// A loop that also does real work spends far less than this share of its function on polling.
const pollingShare = 0.4

func findBusyLoops(c *Case) []Finding {
	if c.cpu == nil {
		return nil
	}
	found := c.cpu.where(func(s *cpuSample) bool { return polls.match(s.asked()) }).byFunction()
	others := c.cpu.where(func(s *cpuSample) bool { return len(s.calls) > 0 && !polls.match(s.asked()) })
	all := c.cpu.where(func(*cpuSample) bool { return true })
	met := c.cpu.under(handOffs)
	for _, s := range found.ranked() {
		name := s.frame.Function
		cost := all.inFunction(name)
		idle := s.value >= pollingShare*cost && others.inFunction(name) < cost/5 && met.inFunction(name) < cost/50
		if idle && cost >= wasteShare*c.cpu.work && c.cpu.matters(cost, 2*minCores) {
			return one(c.cpu.finding(sites{s.frame: s}, cost, true, "a loop that polls without blocking"))
		}
	}
	yielding := c.cpu.through(yields, preempted)
	if yielding < overheadShare*c.cpu.work || !c.cpu.matters(yielding, 2*minCores) {
		return nil
	}
	gosched := prefixes{"runtime.Gosched"}
	callers := c.cpu.under(gosched)
	if callers.top() == nil {
		callers = c.dump.under(gosched)
	}
	f := c.cpu.finding(nil, yielding, true, "a loop that spins on runtime.Gosched")
	f.blame(callers.top())
	return one(f)
}
