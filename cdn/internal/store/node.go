package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/culprit-go/culprit/cdn/internal/fleet"
	"github.com/culprit-go/culprit/cdn/internal/task"
)

// Node is all that is stored for a node that has no failures, however many tasks there are.
type Node struct {
	Name string `json:"name"`
	fleet.About
	Hold fleet.Hold `json:"hold,omitempty"`
	// Seen is its last report, and Worked the last one with which it was in service.
	Seen    time.Time     `json:"seen"`
	Worked  time.Time     `json:"worked"`
	Cursors fleet.Cursors `json:"cursors"`
	Stops   uint64        `json:"stops"`
	// Joined is how far any node had come when this one joined. Those tasks may have been complete, and stay so.
	Joined [task.Lanes]uint64 `json:"joined"`
}

// ErrNoNode says that no node has the name.
var ErrNoNode = errors.New("no such node")

// Changes returns the counters, and the nodes that changed after a revision.
func (s *Store) Changes(ctx context.Context, rev uint64) (meta Meta, nodes []*Node, err error) {
	err = s.read(ctx, func(t *tx) error {
		if err := t.loadMeta(""); err != nil {
			return err
		}
		if meta = t.Meta; meta.Rev != rev {
			nodes, err = t.nodesSince(rev)
		}
		return err
	})
	return meta, nodes, err
}

func scanNode(rows *sql.Rows) (*Node, error) {
	var body sql.RawBytes
	if err := rows.Scan(&body); err != nil {
		return nil, err
	}
	n := new(Node)
	return n, json.Unmarshal(body, n)
}

func (t *tx) nodesSince(rev uint64) (nodes []*Node, _ error) {
	err := t.each("SELECT body FROM nodes WHERE rev > ?", row{rev}, func(rows *sql.Rows) error {
		n, err := scanNode(rows)
		nodes = append(nodes, n)
		return err
	})
	return nodes, err
}

func (t *tx) nodesNamed(names []string) (map[string]*Node, error) {
	nodes := make(map[string]*Node, len(names))
	return nodes, eachIn(t, "SELECT body FROM nodes WHERE name IN", names, func(rows *sql.Rows) error {
		n, err := scanNode(rows)
		if err == nil {
			nodes[n.Name] = n
		}
		return err
	})
}

func (t *tx) saveNodes(nodes []*Node) error {
	if len(nodes) == 0 {
		return nil
	}
	t.Rev++
	rows := make([]row, len(nodes))
	for i, n := range nodes {
		body, err := encode(n)
		if err != nil {
			return err
		}
		rows[i] = row{n.Name, t.Rev, body}
	}
	return t.insert("REPLACE INTO nodes (name, rev, body) VALUES", rows)
}

// furthest returns how far any node has finished each lane.
func (t *tx) furthest() (far [task.Lanes]uint64, _ error) {
	nodes, err := t.nodesSince(0)
	for _, n := range nodes {
		far[task.Purges] = max(far[task.Purges], n.Cursors.Repeat, n.Joined[task.Purges])
		far[task.Prefetches] = max(far[task.Prefetches], n.Cursors.Prefetch)
	}
	return far, err
}

// Report stores the nodes' reports in one commit, and answers each. A failure is given up after that many attempts.
func (s *Store) Report(ctx context.Context, reports []*fleet.Report, attempts int) (orders []fleet.Order, _ error) {
	names := make([]string, len(reports))
	for i, r := range reports {
		names[i] = r.Node
	}
	err := s.write(ctx, func(t *tx) (err error) {
		in := reporting{tx: t, log: s.log, attempts: attempts}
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
	log      string
	attempts int
	nodes    map[string]*Node
	changed  []*Node
	far      *[task.Lanes]uint64
}

func (in *reporting) apply(r *fleet.Report) (fleet.Order, error) {
	n := in.nodes[r.Node]
	switch {
	case n != nil && n.Hold == fleet.Removed:
		return fleet.Order{Log: in.log, Hold: n.Hold, Cursors: n.Cursors, Reset: !r.Hello}, nil
	case r.Hello:
		var err error
		if n, err = in.greet(r); err != nil {
			return fleet.Order{}, err
		}
	case n == nil || r.Log != in.log || n.Cursors.Max(r.Base) != n.Cursors ||
		r.Cursors.First > in.Heads[task.Purges] || r.Cursors.Prefetch > in.Heads[task.Prefetches]:
		return fleet.Order{Reset: true}, nil
	case n.Session != r.Session && n.Instance == r.Instance && n.Seen.Before(in.now.Add(-sessionGone)):
		return fleet.Order{Reset: true}, nil
	case n.Session != r.Session:
		return fleet.Order{Refused: fmt.Sprintf("another agent has started as node %s, for %s; each needs a name of its own",
			n.Name, n.Instance)}, nil
	default:
		c := r.Cursors
		c.Repeat = min(c.Repeat, c.First)
		c.Final = min(c.Final, c.Repeat)
		n.Cursors = n.Cursors.Max(c)
		for _, f := range r.Failures {
			if err := in.recordFailure(n, f, in.attempts); err != nil {
				return fleet.Order{}, err
			}
		}
	}
	n.About, n.Stops, n.Seen = r.About, r.Stops, in.now.UTC()
	if n.Worked.IsZero() || n.Hold == "" && n.Health != fleet.Down {
		n.Worked = n.Seen
	}
	in.changed = append(in.changed, n)
	return fleet.Order{Log: in.log, Hold: n.Hold, Cursors: n.Cursors, Head: in.Heads[task.Purges]}, nil
}

// A stored session that has been silent for this long is no rival. It came back with a backup.
const sessionGone = time.Minute

// greet starts a session. A cache that is new, or in a new place, may hold anything, so it starts at the beginning of the
// purge log. It is spared the prefetches that others have done.
func (in *reporting) greet(r *fleet.Report) (*Node, error) {
	n := in.nodes[r.Node]
	if n == nil {
		n = &Node{Name: r.Node}
		in.nodes[n.Name] = n
	} else if n.Instance == r.Instance && n.Region == r.Region && n.Tier == r.Tier && slices.Equal(n.Groups, r.Groups) {
		return n, nil
	}
	if in.far == nil {
		far, err := in.furthest()
		if err != nil {
			return nil, err
		}
		in.far = &far
	}
	n.Joined = *in.far
	n.Cursors = fleet.Cursors{Prefetch: n.Joined[task.Prefetches]}
	return n, nil
}

// SetHold drains or removes a node, or with the zero Hold puts it back in service.
func (s *Store) SetHold(ctx context.Context, name string, hold fleet.Hold) error {
	return s.write(ctx, func(t *tx) error {
		nodes, err := t.nodesNamed([]string{name})
		if err != nil {
			return err
		}
		n := nodes[name]
		switch {
		case n == nil:
			return ErrNoNode
		case n.Hold == hold:
			return nil
		case n.Hold == fleet.Removed:
			n.Joined, err = t.furthest() // what became complete without it stays so
		case hold == fleet.Removed:
			n.Seen = t.now.UTC()
			err = t.echoFailures(n)
		}
		if err != nil {
			return err
		}
		n.Hold = hold
		return t.saveNodes([]*Node{n})
	})
}
