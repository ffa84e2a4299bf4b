package evidence

import (
	"bytes"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/culprit-go/culprit/internal/evidence/lines"
)

const (
	maxMessage = 1000
	maxDetails = 20
	// crashReach is how many lines may part a crash's message from its first goroutine: the message may have many,
	// and others go on logging. hintReach is the same for a line that only mentions a panic.
	crashReach = 200
	hintReach  = 5
)

// preamble is the text above the goroutines, while it is read.
type preamble struct {
	kind    CrashKind
	message string
	details []string
	time    time.Time
	// exact says that the message starts its line, as the runtime prints it.
	exact bool
	// age counts the lines since the message.
	age int
	// hint is the last line that mentioned a panic in words of its own, hintAge lines ago.
	hint    string
	hintAge int
	// system is the failing thread's own stack.
	system Stack
	// rule and continued follow GOTRACEBACK=crash, under which each thread adds a report below a line of dashes.
	rule, continued bool
}

var (
	signalLine = regexp.MustCompile(`(?:^|\s)(SIG[A-Z]{3,6}: [a-zA-Z][a-zA-Z /-]+|Exception 0x[0-9a-f]+ 0x.*)$`)
	testLine   = regexp.MustCompile(`(?:^|\s)((?:Test|Benchmark|Fuzz|Example)\S* \([0-9hms.]+\))$`)
)

// crashLine recognises the line with which a crash starts.
func crashLine(text []byte) (kind CrashKind, message []byte, exact bool) {
	if rest, ok := after(text, "panic"); ok {
		if client, ok := after(text, "panic serving "); ok {
			message, _ = after(client, ": ")
			return Recovered, message, false
		}
		if message, ok = after(text, "panic: "); ok {
			kind = Panic
			if hasPrefix(message, "test timed out after") {
				kind = TestTimeout
			}
			return kind, message, len(rest) == len(text)-len("panic") && hasPrefix(rest, ":")
		}
	}
	if message, ok := after(text, "fatal error: "); ok {
		return FatalError, message, hasPrefix(text, "fatal error: ")
	}
	if (contains(text, "SIG") || contains(text, "Exception 0x")) && !contains(text, "[signal ") {
		if m := signalLine.FindSubmatch(text); m != nil {
			kind = Signal
			if hasPrefix(m[1], "SIGQUIT") {
				kind = Quit
			}
			return kind, m[1], len(m[1]) == len(text)
		}
	}
	return 0, nil, false
}

// endsAt reports whether the preamble is over without a goroutine: it is too old, or another crash starts.
func (p *preamble) endsAt(text []byte, logged bool) bool {
	if p.kind == 0 {
		return false
	}
	if p.age > crashReach || !p.exact && p.age > hintReach && p.kind != TestTimeout {
		return true
	}
	kind, _, exact := crashLine(text)
	switch exact = exact && !logged; {
	case kind == 0 || p.exact && !exact:
		return false
	case p.age <= hintReach && p.exact == exact && p.kind != Recovered:
		return kind == Quit || kind == Recovered // otherwise a nested panic, or a second thread that fails alike
	}
	return true
}

// continuesAt reports whether the line starts a further thread's report on the same crash.
func (p *preamble) continuesAt(text []byte) bool {
	if p.kind == 0 {
		return false
	}
	rule := p.rule
	p.rule = string(lastWord(text)) == "-----"
	if rule && signalLine.Match(text) {
		p.continued = true
		return true
	}
	return false
}

func (p *preamble) read(text []byte, l *lines.Line) {
	p.age++
	p.hintAge++
	kind, message, exact := crashLine(text)
	if exact = exact && !l.Logged; !exact {
		message, _, _ = bytes.Cut(message, []byte(`" `)) // the end of a quoted field
	}
	switch {
	case kind != 0 && p.kind == 0:
		if p.age > hintReach {
			p.details = nil
		}
		p.kind, p.message, p.exact, p.age, p.time = kind, clip(message, maxMessage), exact, 0, l.Time()
	case kind == Panic && exact == p.exact:
		p.detail(append([]byte("panic: "), message...))
	case kind != 0:
	case mentionsPanic(text):
		p.hint, p.hintAge = clip(text, maxMessage), 0
		p.readDetail(text)
	default:
		p.readDetail(text)
	}
}

func mentionsPanic(text []byte) bool {
	if !contains(text, " ") { // a function or a file in a stack
		return false
	}
	return contains(text, "anic") || contains(text, "PANIC") || contains(text, "ecover") || contains(text, "runtime error: ")
}

var panicField = regexp.MustCompile(`(runtime error: [^"]+)|\b(?:panic|error|err|recover|recovered)"?[=:] ?"((?:[^"\\]|\\.)+)"`)

// takeHint returns the best guess at the message of a recovered panic, from the lines logged before its stack.
func (p *preamble) takeHint() (message string) {
	switch m := panicField.FindStringSubmatch(p.hint); {
	case p.kind != 0 && !p.exact:
		message = p.message
	case p.hint == "" || p.hintAge > crashReach:
		message = "a recovered panic whose message is not in the input"
	case m != nil:
		message = m[1] + m[2]
	default:
		message = p.hint
	}
	if !p.exact {
		p.kind, p.hint = 0, ""
	}
	return message
}

func (p *preamble) readDetail(text []byte) {
	if rest, ok := after(text, "runtime: "); ok && (hasPrefix(text, "runtime: ") || isBlank(text[len(text)-len(rest)-10])) {
		// These come before the "fatal error" line.
		if p.kind == 0 {
			if p.age > hintReach {
				p.details = nil
			}
			p.age = 0
		}
		p.detail(text[len(text)-len(rest)-len("runtime: "):])
		return
	}
	if p.kind == 0 {
		return
	}
	for _, mark := range [...]string{"[signal ", "signal arrived during ", "PC=0x", "unexpected fault address"} {
		if rest, ok := after(text, mark); ok {
			p.detail(text[len(text)-len(rest)-len(mark):])
			return
		}
	}
	if p.kind == TestTimeout {
		if m := testLine.FindSubmatch(text); m != nil {
			p.detail(m[1])
		}
	}
}

func (p *preamble) detail(text []byte) {
	if len(p.details) < maxDetails {
		p.details = append(p.details, clip(text, maxMessage))
	}
}

// announcesCrash reports whether the goroutine is the first of the crash that the preamble describes. A line that only
// looks like a message, logged in the midst of a dump, is not followed by a running goroutine.
func (p *preamble) announcesCrash(h goroutineHeader) bool {
	if p.kind == 0 {
		return h.id == 0 && string(h.state) != "idle" && string(h.state) != "running" && len(p.details) > 0
	}
	if p.exact || h.id == 0 || string(h.state) == "running" || h.prefixed && (h.id == 1 || p.kind == Signal) {
		return true
	}
	*p = preamble{}
	return false
}

// standsAlone reports whether the message is evidence of a crash even without a stack. Programs print "fatal error:"
// for their own reasons, so there the words must be the runtime's.
func (p *preamble) standsAlone() bool {
	if !p.exact || p.kind == Quit {
		return false
	}
	return p.kind != FatalError || slices.ContainsFunc(
		[]string{"concurrent map", "all goroutines are asleep", "out of memory", "stack overflow", "sync: ", "thread exhaustion", "runtime: "},
		func(words string) bool { return strings.HasPrefix(p.message, words) })
}

// report says why the goroutines were printed, or returns nil if they were simply asked for.
func (p *preamble) report(first *Group, groups []*Group) *CrashReport {
	c := &CrashReport{Kind: p.kind, Message: p.message, Details: p.details, Group: first}
	var stack Stack
	if first != nil {
		stack = first.Stack
	}
	nested := strings.Contains(p.message, "[recovered") ||
		slices.ContainsFunc(p.details, func(d string) bool { return strings.HasPrefix(d, "panic: ") })
	switch {
	case c.Kind == Quit:
		c.Group = nil
	case c.Kind == TestTimeout:
		c.Group = stuckTest(groups, first)
	case (c.Kind == Panic || c.Kind == FatalError && !p.exact) && !nested && wasRecovered(stack):
		c.Kind = Recovered
	case c.Kind != 0 && len(stack) > 0 && printsStacks([]byte(stack[0].Function)) && !wasRecovered(stack):
		return nil // the message only happens to stand above a dump that was asked for
	case c.Kind == 0:
		if !p.infer(c, stack) {
			return nil
		}
	}
	for _, mark := range []string{" [recovered]", " [recovered, repanicked]"} {
		c.Message = strings.TrimSuffix(c.Message, mark)
	}
	return c
}

// wasRecovered reports whether the stack was printed by a deferred function during a panic.
func wasRecovered(stack Stack) bool {
	i := stack.index("runtime.gopanic")
	// Package testing recovers only to panic again.
	return i > 0 && slices.ContainsFunc(stack[:i], func(f Frame) bool {
		return !strings.HasPrefix(f.Function, "runtime.") && !strings.HasPrefix(f.Function, "testing.")
	})
}

func (s Stack) index(function string) int {
	return slices.IndexFunc(s, func(f Frame) bool { return f.Function == function })
}

// stuckTest returns the goroutine of a test that is not merely waiting for other tests. The first goroutine of a
// timeout is only the alarm.
func stuckTest(groups []*Group, alarm *Group) *Group {
	for _, g := range groups {
		own := slices.IndexFunc(g.Stack, func(f Frame) bool { return !strings.HasPrefix(f.Function, "runtime.") })
		if g.Stack.index("testing.tRunner") > 0 && !strings.HasPrefix(g.Stack[own].Function, "testing.") {
			return g
		}
	}
	return alarm
}

// infer fills in a crash from its stacks. The file of debug.SetCrashOutput lacks the "fatal error:" line, and a paste
// may start below the message.
func (p *preamble) infer(c *CrashReport, stack Stack) bool {
	all := slices.Concat(p.system, stack)
	fatal := slices.IndexFunc(all, func(f Frame) bool {
		return f.Function == "runtime.throw" || f.Function == "runtime.fatal" || f.Function == "sync.fatal" ||
			f.Function == "sync.throw" || strings.HasPrefix(f.Function, "internal/") && strings.HasSuffix(f.Function, ".fatal")
	})
	switch {
	case fatal >= 0:
		c.Kind, c.Message = FatalError, fatalMessage(all[fatal:], c.Group)
	case wasRecovered(stack):
		c.Kind, c.Message = Recovered, p.takeHint()
	case stack.index("runtime.gopanic") >= 0:
		c.Kind, c.Message = Panic, "a panic whose message is not in the input"
	}
	return c.Kind != 0
}

// fatalCauses gives the runtime's message by the function that throws it.
var fatalCauses = []struct{ function, message string }{
	{"runtime.newstack", "stack overflow"},
	{"runtime.sysMap", "out of memory"},
	{"runtime.(*mcache).allocLarge", "out of memory"},
	{"runtime.(*mcache).refill", "out of memory"},
	{"runtime.(*mheap).", "out of memory"},
	{"runtime.stackalloc", "out of memory"},
	{"runtime.checkdead", "all goroutines are asleep - deadlock!"},
	{"runtime.checkmcount", "thread exhaustion"},
	{"runtime.newosproc", "newosproc"},
	{"runtime.sigpanic", "unexpected signal during runtime execution"},
	{"runtime.mapassign", "concurrent map writes"},
	{"runtime.mapdelete", "concurrent map writes"},
	{"runtime.mapaccess", "concurrent map read and map write"},
	{"runtime.mapiter", "concurrent map iteration and map write"},
	{"internal/runtime/maps.(*Iter).", "concurrent map iteration and map write"},
	{"sync.(*Mutex).unlockSlow", "sync: unlock of unlocked mutex"},
	{"sync.(*RWMutex).Unlock", "sync: Unlock of unlocked RWMutex"},
	{"sync.(*RWMutex).rUnlockSlow", "sync: RUnlock of unlocked RWMutex"},
}

func fatalMessage(stack Stack, failed *Group) string {
	const callers = 4
	for _, f := range stack[:min(callers, len(stack))] {
		for _, cause := range fatalCauses {
			if strings.HasPrefix(f.Function, cause.function) || strings.HasPrefix(f.Function, "internal/"+cause.function) {
				return cause.message
			}
		}
	}
	if stack[0].Function != "internal/runtime/maps.fatal" {
		return "a fatal error whose message is not in the input"
	}
	// The map's own frames are hidden, but the message's length is the second argument word.
	if failed != nil && len(failed.Members[0].Args) > 0 && len(failed.Members[0].Args[0]) == 2 {
		length := failed.Members[0].Args[0][1]
		for _, cause := range fatalCauses {
			if !length.Unsure && strings.HasPrefix(cause.message, "concurrent map") && uint64(len(cause.message)) == length.Value {
				return cause.message
			}
		}
	}
	return "concurrent map access"
}
