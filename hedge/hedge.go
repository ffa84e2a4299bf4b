// Package hedge cuts tail latency by sending a second attempt when the first is late.
//
// [Do] hedges any function, and [Transport] hedges HTTP requests. "Late" follows the recent latency of each
// destination, a budget holds the extra load to 5%, and hedging backs off where it does not win.
package hedge

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const (
	defaultBudget      = 0.05
	defaultMaxInFlight = 64
	// maxDestinations bounds the memory of a client that calls ever new hosts, at about 4 KiB each.
	maxDestinations = 1024
)

// Config sets up a [Hedger]. The zero value is a good production setting.
type Config struct {
	// Delay is how long the first attempt runs alone. Zero means the recent latency of the destination, at the
	// percentile that the budget can pay for: about p95.
	Delay time.Duration
	// Budget is the most hedges there may be for each call to a destination, from 0 to 1. Zero means 0.05.
	// What calls earn and do not spend is saved for bursts, up to the earnings of 200 calls or 10 hedges if that is more.
	Budget float64
	// MaxInFlight is the most calls that may have two attempts running, over all destinations. Zero means 64.
	MaxInFlight int
	// Destination names the destination of a request for [Transport]; nil means the URL's host.
	// Set it to tell apart a host's fast and slow routes.
	Destination func(*http.Request) string
}

// Hedger decides when to hedge calls to one destination. It is safe for concurrent use. Make one with [New], and keep
// it: it learns from the calls that pass through it.
type Hedger struct {
	group    *group
	lastUsed atomic.Uint64 // the group's count of calls at the last lookup

	mu     sync.Mutex
	policy policy
}

// group is what the destinations of one New share.
type group struct {
	cfg Config

	calls, hedges, wins, overBudget, overCap, backedOff, suppressed, ineligible, panics atomic.Uint64
	inFlight                                                                            atomic.Int64
	// advanced is set once the first hedge has been lent. It is lent to the group, not to each destination, or a client
	// of many hosts could hedge every call.
	advanced atomic.Bool

	mu           sync.RWMutex
	destinations map[string]*Hedger
}

// New returns a Hedger. It panics if a field of cfg is out of range.
func New(cfg Config) *Hedger {
	switch {
	case cfg.Delay < 0:
		panic(fmt.Sprintf("hedge: Delay is %v; use 0 to follow the latency", cfg.Delay))
	case !(cfg.Budget >= 0 && cfg.Budget <= 1):
		panic(fmt.Sprintf("hedge: Budget is %v; it is a share from 0 to 1, so 5%% is 0.05", cfg.Budget))
	case cfg.MaxInFlight < 0:
		panic(fmt.Sprintf("hedge: MaxInFlight is %d; use 0 for the default", cfg.MaxInFlight))
	}
	cfg.Budget = cmp.Or(cfg.Budget, defaultBudget)
	cfg.MaxInFlight = cmp.Or(cfg.MaxInFlight, defaultMaxInFlight)
	return (&group{cfg: cfg, destinations: map[string]*Hedger{}}).newHedger()
}

func (g *group) newHedger() *Hedger {
	return &Hedger{group: g, policy: newPolicy(g.cfg.Delay, g.cfg.Budget)}
}

// For returns the Hedger of a named destination, which has its own delay and budget, and shares h's in-flight cap and
// counters. The 1,024 destinations used last are remembered.
func (h *Hedger) For(destination string) *Hedger {
	g := h.group
	g.mu.RLock()
	d := g.destinations[destination]
	g.mu.RUnlock()
	if d == nil {
		d = g.add(destination)
	}
	d.lastUsed.Store(g.calls.Load())
	return d
}

func (g *group) add(destination string) *Hedger {
	g.mu.Lock()
	defer g.mu.Unlock()
	if d := g.destinations[destination]; d != nil {
		return d
	}
	if len(g.destinations) >= maxDestinations {
		idlest, since := "", ^uint64(0)
		for name, d := range g.destinations {
			if used := d.lastUsed.Load(); used < since {
				idlest, since = name, used
			}
		}
		delete(g.destinations, idlest)
	}
	d := g.newHedger()
	g.destinations[strings.Clone(destination)] = d
	return d
}

// Delay returns how long a call made now would run before it is hedged, or 0 while too few calls have been seen.
func (h *Hedger) Delay() time.Duration {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.policy.delay()
}

// Stats is a snapshot of the counters of a [Hedger] and all its destinations. All but InFlight only grow.
type Stats struct {
	Calls  uint64 // calls and requests of every kind
	Hedges uint64 // second attempts sent
	Wins   uint64 // calls that the second attempt answered

	OverBudget uint64 // late calls not hedged because the budget was spent
	OverCap    uint64 // late calls not hedged because of MaxInFlight
	BackedOff  uint64 // late calls not hedged because hedges had not been winning, or every call was late
	Suppressed uint64 // calls that could not be hedged because they were made on behalf of a hedge
	Ineligible uint64 // calls that could not be hedged because they were unsafe to repeat, or under [Never]
	Panics     uint64 // attempts that panicked

	InFlight int64 // hedged calls of which an attempt is still running
}

// Stats returns the current figures.
func (h *Hedger) Stats() Stats {
	g := h.group
	return Stats{
		Wins: g.wins.Load(), Hedges: g.hedges.Load(),
		OverBudget: g.overBudget.Load(), OverCap: g.overCap.Load(), BackedOff: g.backedOff.Load(),
		Suppressed: g.suppressed.Load(), Ineligible: g.ineligible.Load(), Panics: g.panics.Load(),
		Calls: g.calls.Load(), InFlight: g.inFlight.Load(),
	}
}

// admit counts a call, and reports whether it may be hedged at all.
func (g *group) admit(ctx context.Context, repeatable bool) bool {
	g.calls.Add(1)
	switch {
	case IsHedge(ctx):
		g.suppressed.Add(1)
	case !repeatable || ctx.Value(consentKey{}) == false:
		g.ineligible.Add(1)
	default:
		return true
	}
	return false
}

func (h *Hedger) begin() time.Duration {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.policy.begin()
}

// grant decides on the hedge of a late call. If it agrees, the call holds a place in flight.
func (h *Hedger) grant() bool {
	g := h.group
	h.mu.Lock()
	defer h.mu.Unlock()
	verdict := h.policy.late()
	advance := verdict == overBudget && g.cfg.Delay > 0 && g.advanced.CompareAndSwap(false, true)
	switch {
	case verdict == backedOff:
		g.backedOff.Add(1)
	case verdict == overBudget && !advance:
		g.overBudget.Add(1)
	case !g.enter():
		g.overCap.Add(1)
	default:
		h.policy.spend()
		g.hedges.Add(1)
		return true
	}
	return false
}

func (g *group) enter() bool {
	for {
		n := g.inFlight.Load()
		if n >= int64(g.cfg.MaxInFlight) {
			return false
		}
		if g.inFlight.CompareAndSwap(n, n+1) {
			return true
		}
	}
}

func (h *Hedger) end(o outcome) {
	if o.won {
		h.group.wins.Add(1)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.policy.end(o)
}
