package store

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/culprit-go/culprit/cdn/internal/fleet"
	"github.com/culprit-go/culprit/cdn/internal/task"
)

// Policy is how reports are judged.
type Policy struct {
	// Attempts is how often an item is tried.
	Attempts int
	// A node that was last seen before SeenSince has been taken for offline.
	SeenSince time.Time
}

// Report stores the nodes' reports in one commit, and answers each.
func (s *Store) Report(ctx context.Context, reports []*fleet.Report, policy Policy) (orders []fleet.Order, _ error) {
	names := make([]string, len(reports))
	for i, r := range reports {
		names[i] = r.Node
	}
	err := s.write(ctx, func(t *tx) (err error) {
		in := reporting{tx: t, Policy: policy, log: s.log}
		if in.nodes, err = t.nodesNamed(names); err != nil {
			return err
		}
		orders = make([]fleet.Order, len(reports))
		for i, r := range reports {
			if orders[i], err = in.apply(r); err != nil {
				return err
			}
		}
		if err := t.saveNodes(in.changed); err != nil {
			return err
		}
		return t.handOutRetries(reports, orders)
	})
	return orders, err
}

// reporting is the state of one commit of reports.
type reporting struct {
	*tx
	Policy
	log     string
	nodes   map[string]*Node
	changed []*Node
}

func (in *reporting) apply(r *fleet.Report) (order fleet.Order, err error) {
	n := in.nodes[r.Node]
	switch {
	case n != nil && r.Pinned && n.Region != r.Region:
		return fleet.Order{Refused: fmt.Sprintf("node %s is in another region, and this key is confined to regions", n.Name)}, nil
	case n != nil && n.Hold == fleet.Removed:
		n.Seen, in.changed = in.now.UTC(), append(in.changed, n) // it is not forgotten while its agent runs
		return fleet.Order{Log: in.log, Hold: n.Hold, Cursors: n.Cursors, Reset: !r.Hello}, nil
	case r.Hello:
		n, err = in.greet(r)
	case n == nil || in.wentBack(n, r):
		return fleet.Order{Reset: true}, nil
	case n.Session != r.Session:
		return fleet.Order{Refused: fmt.Sprintf("another agent has started as node %s, for %s; each needs a name of its own",
			n.Name, n.Instance)}, nil
	default:
		c := r.Cursors
		c.Repeat = min(c.Repeat, c.First)
		c.Final = min(c.Final, c.Repeat)
		n.Cursors = n.Cursors.Max(c)
		err = in.recordFailures(n, r.Failures, in.Attempts)
	}
	if err != nil {
		return order, err
	}
	order = fleet.Order{Log: in.log, Hold: n.Hold, Cursors: n.Cursors, Head: in.Heads[task.Purges], WasAway: n.Seen.Before(in.SeenSince)}
	n.About, n.Stops, n.Seen = r.About, r.Stops, in.now.UTC()
	if n.Served.IsZero() || n.Hold == "" && n.Health == fleet.Ready && !order.WasAway {
		n.Served = n.Seen
	}
	in.changed = append(in.changed, n)
	return order, nil
}

// A stored session that has been silent for this long is no rival. It came back with a backup.
const sessionGone = time.Minute

// wentBack reports whether the database holds less than a node knows it did, because it was replaced or restored.
func (in *reporting) wentBack(n *Node, r *fleet.Report) bool {
	if n.Session != r.Session {
		return in.now.Sub(n.Seen) > sessionGone
	}
	return r.Log != in.log || n.Cursors.Max(r.Base) != n.Cursors ||
		r.Cursors.First > in.Heads[task.Purges] || r.Cursors.Prefetch > in.Heads[task.Prefetches]
}

// greet starts a session. A cache that is new may hold anything, so it starts at the beginning of the purge log. It is
// spared the prefetches that others have done.
func (in *reporting) greet(r *fleet.Report) (*Node, error) {
	n := in.nodes[r.Node]
	if n == nil {
		all, err := in.extent()
		n = &Node{Name: r.Node, Spared: all.prefetched, Cursors: fleet.Cursors{Prefetch: all.prefetched}}
		in.nodes[n.Name] = n
		return n, err
	}
	if n.Region != r.Region || slices.ContainsFunc(r.Groups, func(g string) bool { return !slices.Contains(n.Groups, g) }) {
		n.Former = &Former{Region: n.Region, Groups: n.Groups, UpTo: [...]uint64{n.Cursors.Repeat, n.Cursors.Prefetch}}
	}
	if n.Instance != r.Instance {
		n.Cursors = fleet.Cursors{Prefetch: n.Cursors.Prefetch}
	}
	return n, nil
}
