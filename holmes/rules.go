package holmes

import "time"

// The constants of mosn.io/holmes.
const (
	// TrimResultTopN is how many stacks a text dump keeps without WithFullStack.
	TrimResultTopN = 10
	// TrimResultMaxBytes bounds a text dump of threads without WithFullStack.
	TrimResultMaxBytes = 512000
	// NotSupportTypeMaxConfig stands for a rule's maximum where it has none.
	NotSupportTypeMaxConfig = 0
	// UniformLogFormat is the format of the line that is logged each time that a rule is judged.
	UniformLogFormat = "[Holmes] %v %v, config_min : %v, config_diff : %v, config_abs : %v, config_max : %v, previous : %v, current: %v"
)

// kind is one of the five rules.
type kind int

const (
	memDump kind = iota
	cpuDump
	threadDump
	goroutineDump
	gcHeapDump
	numKinds
)

// kinds has each rule's name in files and logs, its profile, and its name in alerts.
var kinds = [numKinds]struct{ name, profile, alert string }{
	memDump:       {"mem", "heap", "holmes.memory"},
	cpuDump:       {"cpu", "cpu", "holmes.cpu"},
	threadDump:    {"thread", "threadcreate", "holmes.thread"},
	goroutineDump: {"goroutine", "goroutine", "holmes.goroutine"},
	gcHeapDump:    {"GCHeap", "heap", "holmes.gcheap"},
}

// rule's fields and method are public through Scene.
type rule struct {
	Enable                              bool
	TriggerMin, TriggerAbs, TriggerDiff int
	CoolDown                            time.Duration
}

// Set changes the rule's bounds.
func (r *rule) Set(least, abs, diff int, coolDown time.Duration) {
	*r = rule{r.Enable, least, abs, diff, coolDown}
}

// Scene is the rule that fired, with the fields Enable, TriggerMin, TriggerAbs, TriggerDiff and CoolDown, and what it
// saw.
type Scene struct {
	rule
	// CurVal is the value, and Avg the mean of the last ten, that one included.
	CurVal, Avg int
}

// ReasonType says why a rule fired, or why it did not.
type ReasonType uint8

// The reasons. A rule fires for the last two.
const (
	ReasonCurlLessMin ReasonType = iota
	ReasonCurlGreaterMin
	ReasonCurGreaterMax
	ReasonCurGreaterAbs
	ReasonDiff
)

// String returns the text that the HTTP reporter sends, which servers match on.
func (rt ReasonType) String() string {
	return map[ReasonType]string{
		ReasonCurlLessMin:    "curVal < ruleMin",
		ReasonCurlGreaterMin: "curVal >= ruleMin, but don't meet diff trigger condition",
		ReasonCurGreaterMax:  "curVal >= ruleMax",
		ReasonCurGreaterAbs:  "curVal > ruleAbs",
		ReasonDiff:           "curVal >= ruleMin, and meet diff trigger condition",
	}[rt]
}

func (rt ReasonType) fires() bool { return rt >= ReasonCurGreaterAbs }

// reason judges a scene against its rule, and against a maximum unless that is zero.
func (s Scene) reason(most int) ReasonType {
	switch {
	case s.CurVal < s.TriggerMin:
		return ReasonCurlLessMin
	case most != NotSupportTypeMaxConfig && s.CurVal >= most:
		return ReasonCurGreaterMax
	case s.CurVal > s.TriggerAbs:
		return ReasonCurGreaterAbs
	case s.CurVal >= s.Avg*(100+s.TriggerDiff)/100:
		return ReasonDiff
	}
	return ReasonCurlGreaterMin
}

// warmUp is how many values a rule needs, and averages.
const warmUp = 10

// judge is the state of one rule.
type judge struct {
	recent []int
	// resting is when the cool-down ends.
	resting time.Time
	fired   int
	// again says that the GC heap rule owes its second dump.
	again bool
}

func (j *judge) observe(value int) {
	j.recent = append(j.recent[max(0, len(j.recent)+1-warmUp):], value)
}

func (j *judge) scene(r rule) Scene {
	sum := 0
	for _, value := range j.recent {
		sum += value
	}
	return Scene{r, j.recent[len(j.recent)-1], sum / len(j.recent)}
}
