package trigger

import (
	"time"

	"github.com/culprit-go/culprit/internal/sense"
)

const (
	// outlierFloor is how many times the rule's floor a single operation must take to count as slow, and
	// aloneFloor how many times to fire with no other.
	outlierFloor = 2
	aloneFloor   = 20
	// Slow operations must end in slowSamples different samples within slowWithin. A stall of the whole machine
	// delays many operations, but they all end together.
	slowSamples = 3
	slowWithin  = 5 * time.Second
	// The mean fires after slowSeconds in a row, each with at least meanOf operations.
	slowSeconds = 2
	meanOf      = 3
	// Other operations may fire for joinWithin after the first. Then they wait, so that one fault under many routes
	// does not make an incident for each.
	joinWithin = 3 * time.Second
)

// operation is the state of one name.
type operation struct {
	mean, slowest baseline
	gate          gate
	seen          time.Time
	slowAt        [slowSamples]time.Time
	slowRun       int

	// The second in progress.
	opened     time.Time
	count      int64
	total, top time.Duration
}

func (e *Engine) judgeOperations(ops []sense.Operation) {
	for i := range ops {
		op := &ops[i]
		rule, ok := e.byName[op.Name]
		if !ok {
			rule = e.rules[Latency]
		}
		if rule.Off {
			continue
		}
		o := e.operations[op.Name]
		if o == nil {
			e.forgetOperations()
			o = &operation{opened: e.now.Time}
			e.operations[op.Name] = o
		}
		o.seen = e.now.Time
		t := e.judgeOperation(o, op, rule)
		if t.Reason == "" {
			o.gate.well(e.now.Time)
			continue
		}
		t.Signal, t.Unit, t.Operation, t.Function = specs[Latency].name, Seconds, op.Name, op.Function
		if since := e.now.Time.Sub(e.opsFired); since > joinWithin && since < min(echoWithin, rule.CoolDown) {
			e.decision.Calm, e.families[waiting].lastBad = false, e.now.Time
		} else if e.fire(&o.gate, rule, waiting, t) && since > joinWithin {
			e.opsFired = e.now.Time
		}
	}
}

// forgetOperations makes room for a name by dropping the one unused for longest.
func (e *Engine) forgetOperations() {
	if len(e.operations) <= sense.MaxNames {
		return
	}
	var oldest string
	at := e.now.Time
	for name, o := range e.operations {
		if o.seen.Before(at) {
			oldest, at = name, o.seen
		}
	}
	delete(e.operations, oldest)
}

func (e *Engine) judgeOperation(o *operation, op *sense.Operation, rule Rule) Trigger {
	now := e.now.Time
	usual := o.slowest.get()
	if !e.warm() {
		usual = sense.Missing
	}
	// Time for which the whole process stood still is no fault of one operation.
	stalled := e.view.peak(sense.LateSeconds, time.Second)
	slow := max(outlierFloor*rule.Floor, rule.Rise*usual)
	alone := max(aloneFloor*rule.Floor, slow)
	ended, running := op.Slowest.Seconds(), op.Oldest.Seconds()

	if running >= slow || running >= rule.Level/2 {
		e.decision.Overdue = true
	}
	if worst := max(ended, running); (worst-stalled >= slow || running >= rule.Level/2) && o.gate.open(now, rule.CoolDown, Rise, worst) {
		e.decision.Early |= Trace
		e.decision.Calm = false
	}
	if ended-stalled >= slow {
		copy(o.slowAt[:], o.slowAt[1:])
		o.slowAt[slowSamples-1] = now
	}
	mean, meanThreshold := o.closeSecond(now, op, rule, slow, e.warm())

	t := Trigger{Value: ended, Baseline: o.slowest.value, Since: now.Add(-max(op.Slowest, op.Oldest))}
	switch {
	case running >= rule.Level:
		t.Reason, t.Value, t.Threshold = Running, running, rule.Level
	case ended >= rule.Level:
		t.Reason, t.Threshold = Level, rule.Level
	case running-stalled >= alone:
		t.Reason, t.Value, t.Threshold = Running, running, alone
	case ended-stalled >= alone:
		t.Reason, t.Threshold = Rise, alone
	case o.slowAt[slowSamples-1].Equal(now) && now.Sub(o.slowAt[0]) <= slowWithin:
		t.Reason, t.Threshold, t.Since = Rise, slow, o.slowAt[0].Add(-op.Slowest)
	case mean >= meanThreshold && o.slowRun >= slowSeconds:
		t.Reason, t.Value, t.Threshold, t.Baseline = Rise, mean, meanThreshold, o.mean.value
		t.Since = now.Add(-(slowSeconds + 1) * time.Second)
	}
	return t
}

// closeSecond adds op to the second in progress. If that ends it, it returns the second's mean and the threshold
// for that, and lets a healthy second into the baselines.
func (o *operation) closeSecond(now time.Time, op *sense.Operation, rule Rule, slow float64, warm bool) (mean, threshold float64) {
	o.count, o.total, o.top = o.count+op.Count, o.total+op.Total, max(o.top, op.Slowest)
	if now.Sub(o.opened) < time.Second || o.count == 0 {
		return sense.Missing, sense.Missing
	}
	mean, threshold = o.total.Seconds()/float64(o.count), max(rule.Floor, rule.Rise*o.mean.get())
	if warm && mean >= threshold && o.count >= meanOf {
		o.slowRun++
	} else {
		o.slowRun = 0
	}
	if top := o.top.Seconds(); o.slowRun == 0 && !(top >= slow) && top < rule.Level {
		o.mean.add(mean, 1)
		o.slowest.add(top, 1)
	}
	o.opened, o.count, o.total, o.top = now, 0, 0, 0
	return mean, threshold
}
