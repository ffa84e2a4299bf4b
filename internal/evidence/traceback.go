package evidence

import (
	"cmp"
	"slices"
	"time"

	"github.com/culprit-go/culprit/internal/evidence/lines"
)

const (
	// rememberedIDs is how many of a dump's first goroutine ids are kept, to see where the next dump starts. The
	// runtime lists the oldest goroutines first, and those are the ones that two dumps share.
	rememberedIDs = 256
	// maxStray is how many lines of other writers may stand in a row inside one goroutine's stack.
	maxStray = 100
)

// tracebackState says what the lines of a stack belong to.
type tracebackState int

const (
	outside     tracebackState = iota
	inGoroutine                // a goroutine's stack
	inSystem                   // a thread's own stack: "runtime stack:" or goroutine 0
	inAncestor                 // the stack of a goroutine's parent when it was started
)

// tracebackReader reads what the runtime prints for debug=2, runtime.Stack and crashes, from one process.
type tracebackReader struct {
	out *batch

	state tracebackState
	g     *rawGoroutine
	// held is a running goroutine in mid-dump. It is the first of another dump if the one after it is a repeat.
	held, spare *rawGoroutine
	// stray counts the lines of other text since the last line of a traceback.
	stray int

	preamble preamble
	dump     *dumpBuilder
}

// dumpBuilder is a Dump while its goroutines are read.
type dumpBuilder struct {
	*Dump
	groups map[string]*Group
	ids    map[uint64]bool
	first  *Group
	// hasMain says that goroutine 1 was seen, which a whole dump has near its top.
	hasMain  bool
	preamble preamble
}

// read reports whether the line was part of a stack, and so of no use to other readers.
func (r *tracebackReader) read(l *lines.Line) bool {
	text := trimBlanks(l.Text)
	if len(text) == 0 {
		return false
	}
	if r.state != outside && r.readFrame(text) {
		r.stray = 0
		return true
	}
	if h, ok := parseHeader(text); ok {
		r.begin(h, l)
		return true
	}
	switch {
	case hasSuffix(text, "runtime stack:"):
		r.begin(goroutineHeader{state: text, prefixed: !hasPrefix(text, "runtime")}, l)
	case r.state != outside && hasSuffix(text, "]:") && contains(text, "[originating from goroutine "):
		r.endGoroutine()
		r.state = inAncestor
	case r.state != outside && (hasSuffix(text, " elided...") || hasSuffix(text, "stack unavailable")):
	default:
		r.readOther(text, l)
		return false
	}
	return true
}

func (r *tracebackReader) readFrame(text []byte) bool {
	g := r.g
	if function, args, ok := parseCall(text); ok && !hasPrefix(text, "panic: ") {
		if r.state != inAncestor && !g.created {
			g.beginCall(function, args, false)
		}
		return true
	}
	if g.calling || r.state == inAncestor {
		if file, line, ok := parseLocation(text, g.prefixed); ok {
			if r.state != inAncestor {
				g.endCall(file, line)
			}
			return true
		}
	}
	if function, parent, ok := parseCreator(text); ok {
		if r.state != inAncestor && !g.created {
			g.beginCall(function, nil, true)
			g.parent = parent
		}
		return true
	}
	return false
}

// readOther takes a line that is not part of a stack.
func (r *tracebackReader) readOther(text []byte, l *lines.Line) {
	if r.stray++; r.stray > maxStray {
		r.endGoroutine()
	}
	if l.Unfinished && r.stray == 1 && hasPrefix(text, "goroutine") {
		r.markTruncated()
	}
	if r.dump != nil && r.dump.preamble.continuesAt(text) {
		return
	}
	if r.preamble.endsAt(text) {
		r.endGoroutine()
		r.flushPreamble()
	}
	r.preamble.read(text, l)
}

func (r *tracebackReader) begin(h goroutineHeader, l *lines.Line) {
	r.endGoroutine()
	if r.g == nil {
		r.g, r.spare = new(rawGoroutine), new(rawGoroutine)
	}
	r.g.reset(h)
	r.g.afterGap = r.stray > 0
	running := string(h.state) == "running"
	if r.dump == nil || running || h.id == 1 {
		r.g.time = l.Time()
	}
	if r.preamble.announcesCrash(h) || r.dump == nil {
		r.endDump()
		r.beginDump(l.Time())
		r.dump.preamble = r.preamble
		r.preamble = preamble{}
	} else if r.stray > 0 && !running {
		r.preamble = preamble{}
	}
	r.state, r.stray = inGoroutine, 0
	if h.id == 0 {
		r.state = inSystem
	}
}

func (r *tracebackReader) beginDump(at time.Time) {
	r.dump = &dumpBuilder{Dump: &Dump{Detailed: true}, groups: map[string]*Group{}, ids: map[uint64]bool{}}
	r.dump.Time = at
}

func (r *tracebackReader) endGoroutine() {
	state, g := r.state, r.g
	r.state = outside
	if state == outside || state == inAncestor {
		return
	}
	cut := g.calling || g.depth() == 0 && string(g.state()) != "running"
	g.dropCall()
	if state == inSystem {
		if r.dump.preamble.system == nil {
			r.dump.preamble.system, _ = g.stack(r.out.names)
		}
		return
	}
	r.place(g)
	if cut && r.stray == 0 && g.depth() == 0 {
		r.markTruncated()
	}
}

// place puts a goroutine in the dump that it belongs to. A log says nowhere that a dump has ended.
func (r *tracebackReader) place(g *rawGoroutine) {
	// Whoever prints a dump is running, and comes first in it.
	printer := r.dump.Total > 0 && g.depth() > 0 && string(g.state()) == "running"
	if printer && !r.dump.preamble.continued && (g.afterGap || printsStacks(g.function(0))) {
		r.endDump()
		r.beginDump(g.time)
		r.dump.preamble, r.preamble = r.preamble, preamble{}
		r.dump.add(g, r.out.names)
		return
	}
	if r.dump.ids[g.id] {
		if r.dump.preamble.continued {
			return // each thread of a crashing process prints its own goroutine once more
		}
		held := r.held
		r.held = nil
		r.endDump()
		r.beginDump(g.time)
		r.held = held
		printer = false
	}
	r.release()
	if printer {
		r.held, r.g, r.spare = g, r.spare, g
		return
	}
	r.dump.add(g, r.out.names)
}

func printsStacks(function []byte) bool {
	return string(function) == "runtime/pprof.writeGoroutineStacks" || string(function) == "runtime/debug.Stack"
}

func (r *tracebackReader) release() {
	if r.held != nil {
		r.dump.add(r.held, r.out.names)
		r.held = nil
	}
}

func (r *tracebackReader) markTruncated() {
	if r.dump != nil {
		r.dump.Truncated = true
	}
}

func (d *dumpBuilder) add(g *rawGoroutine, names names) {
	d.Total++
	d.hasMain = d.hasMain || g.id == 1
	if len(d.ids) < rememberedIDs {
		d.ids[g.id] = true
	}
	group := d.groups[string(g.key)]
	if group == nil {
		group = &Group{State: names.of(g.state()), Waits: map[int]int{}}
		group.Stack, group.Creator = g.stack(names)
		d.groups[string(g.key)] = group
		d.Groups = append(d.Groups, group)
	}
	g.addTo(group)
	if d.first == nil {
		d.first = group
	}
}

func (r *tracebackReader) endDump() {
	d := r.dump
	if d == nil {
		return
	}
	r.release()
	r.dump = nil
	d.Crash = d.preamble.report(d.first, d.Groups)
	if d.Crash == nil && !slices.ContainsFunc(d.Groups, func(g *Group) bool { return len(g.Stack) > 0 }) {
		return
	}
	// A crash lists only the failing goroutine unless GOTRACEBACK asks for more.
	if !d.hasMain && (d.Crash == nil || d.Total > 1) {
		d.Truncated = true
	}
	sortGroups(d.Groups)
	r.out.addDump(d.Dump)
}

// flushPreamble keeps a crash's message although no goroutine followed it.
func (r *tracebackReader) flushPreamble() {
	if r.preamble.standsAlone() {
		r.endDump()
		r.beginDump(r.preamble.time)
		r.dump.preamble = r.preamble
		r.endDump()
	}
	r.preamble = preamble{}
}

func (r *tracebackReader) close() {
	// Every goroutine but the first has a creator, so one that ends the input without it was cut off. Its stack would
	// make a group of its own, with the wrong outermost frame.
	if g := r.g; r.state == inGoroutine && !g.created && r.stray <= 1 {
		if r.dump.Total > 1 && g.id != 1 && !g.locked && string(g.function(max(g.depth()-1, 0))) != "runtime.goexit" {
			r.state = outside
			r.markTruncated()
		} else if g.calling {
			r.markTruncated()
		}
	}
	r.endGoroutine()
	r.endDump()
	r.flushPreamble()
}

func sortGroups(groups []*Group) {
	slices.SortStableFunc(groups, func(a, b *Group) int { return cmp.Compare(b.Count, a.Count) })
}
