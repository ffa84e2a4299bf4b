package store

import (
	"database/sql"
	"maps"
	"slices"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/culprit-go/culprit/cdn/internal/fleet"
	"github.com/culprit-go/culprit/cdn/internal/task"
)

// Failure is what one node could not do of one task.
type Failure struct {
	Task uint64    `json:"-"`
	Node string    `json:"-"`
	Lane task.Lane `json:"-"`
	// due is the time of the next attempt in Unix milliseconds, or 0 if there is none.
	due        int64
	Problems   []task.Problem `json:"problems"`
	Attempts   int            `json:"attempts"`
	Generation int64          `json:"generation"`
	// GivenUp says that some of it will not be tried again, which fails the task.
	GivenUp bool `json:"given_up,omitzero"`
}

// The wait before a retry doubles from the first to the longest.
const (
	firstRetry   = 500 * time.Millisecond
	longestRetry = 5 * time.Minute
	// A node is handed this many retries of a lane at a time.
	retriesAtOnce = 256
)

const selectFailures = "SELECT task, node, lane, due, body FROM failures "

func scanFailure(rows *sql.Rows) (f Failure, _ error) {
	var body sql.RawBytes
	if err := rows.Scan(&f.Task, &f.Node, &f.Lane, &f.due, &body); err != nil {
		return f, err
	}
	return f, json.Unmarshal(body, &f)
}

func (t *tx) failures(where string, args ...any) (list []Failure, _ error) {
	err := t.each(selectFailures+where, args, func(rows *sql.Rows) error {
		f, err := scanFailure(rows)
		list = append(list, f)
		return err
	})
	return list, err
}

func (t *tx) addFailures(tasks map[uint64]*Task) error {
	return eachIn(t, selectFailures+"WHERE task IN", slices.Collect(maps.Keys(tasks)), func(rows *sql.Rows) error {
		f, err := scanFailure(rows)
		if err == nil {
			tasks[f.Task].Failures = append(tasks[f.Task].Failures, f)
		}
		return err
	})
}

// retryable returns the items that are worth another attempt.
func (f *Failure) retryable() task.Work {
	for _, p := range f.Problems {
		if p.Code == task.ECDN {
			return p.Work
		}
	}
	return task.Work{}
}

func (f *Failure) merge(problems []task.Problem) {
	for _, p := range problems {
		if i := slices.IndexFunc(f.Problems, func(q task.Problem) bool { return q.Code == p.Code }); i >= 0 {
			f.Problems[i].Message, f.Problems[i].Work = p.Message, f.Problems[i].Union(p.Work)
		} else {
			f.Problems = append(f.Problems, p)
		}
		f.GivenUp = f.GivenUp || p.Code != task.ECDN
	}
}

// recordFailure stores a new failure, or the outcome of a retry.
func (t *tx) recordFailure(n *Node, reported fleet.Failure, attempts int) error {
	stored, err := t.failures("WHERE task = ? AND node = ?", reported.Task, n.Name)
	if err != nil {
		return err
	}
	// Generations start from the clock, so that a failure which was cleared and came again does not reuse one.
	f := Failure{Task: reported.Task, Node: n.Name, Lane: reported.Lane, Attempts: 1, Generation: t.now.UnixMicro()}
	if len(stored) > 0 {
		f = stored[0]
	}
	var tried task.Work
	if reported.Generation != 0 {
		if len(stored) == 0 || reported.Generation != f.Generation {
			return nil
		}
		tried = f.retryable()
		f.Problems = slices.DeleteFunc(f.Problems, func(p task.Problem) bool { return p.Code == task.ECDN })
		f.Attempts++
	}
	f.Generation++
	f.merge(reported.Problems)
	if err := t.echo(n, f, succeeded(tried, reported.Problems)); err != nil {
		return err
	}
	if len(f.Problems) == 0 {
		return t.exec("DELETE FROM failures WHERE task = ? AND node = ?", f.Task, f.Node)
	}
	f.due = 0
	if f.retryable().Len() > 0 && f.Attempts < attempts {
		f.due = t.now.Add(min(firstRetry<<min(f.Attempts-1, 16), longestRetry)).UnixMilli()
	} else {
		f.GivenUp = true
	}
	body, err := encode(&f)
	if err != nil {
		return err
	}
	return t.exec("REPLACE INTO failures (task, node, lane, due, body) VALUES (?, ?, ?, ?, ?)", f.Task, f.Node, f.Lane, f.due, body)
}

// succeeded returns the items that were tried and are in no problem.
func succeeded(tried task.Work, problems []task.Problem) (done task.Work) {
	failed := map[task.Item]bool{}
	for _, p := range problems {
		for item := range p.Items() {
			failed[item] = true
		}
	}
	for item := range tried.Items() {
		if !failed[item] {
			done.Add(item)
		}
	}
	return done
}

// echo has the tiers below a node purge some work again. They went on while the node still had the old copy, and may
// have filled from it.
func (t *tx) echo(n *Node, f Failure, work task.Work) error {
	if f.Lane != task.Purges || work.Len() == 0 {
		return nil
	}
	if t.tiers == 0 {
		nodes, err := t.nodesSince(0)
		if err != nil {
			return err
		}
		for _, other := range nodes {
			t.tiers = max(t.tiers, other.Tier)
		}
	}
	if n.Tier >= t.tiers {
		return nil
	}
	// If the task was trimmed meanwhile, its scope is lost and every node below purges.
	origin := &Task{Body: Body{Accepted: t.now.UnixMicro()}}
	err := t.each(selectTasks+"WHERE num = ?", row{f.Task}, func(rows *sql.Rows) (err error) {
		origin, err = scanTask(rows)
		return err
	})
	if err != nil || origin.Skipped() {
		return err
	}
	body, err := encode(&Body{
		Work: work, Scope: origin.Scope, Accepted: origin.Accepted, Trace: origin.Trace, Traced: origin.Traced,
		Origin: f.Task, Below: n.Tier,
	})
	if err != nil {
		return err
	}
	t.lastTask++
	t.Heads[task.Purges]++
	seq, tier := t.Heads[task.Purges], n.Tier
	if origin.EchoSeq != 0 {
		tier = min(tier, origin.EchoTier)
	}
	if err := t.insert(insertTask, []row{{t.lastTask, "", task.Purges, seq, t.now.UnixMilli(), 0, body}}); err != nil {
		return err
	}
	return t.exec("UPDATE tasks SET echo_seq = ?, echo_tier = ? WHERE num = ?", seq, tier, f.Task)
}

// echoFailures echoes what a node that is being removed will now never retry.
func (t *tx) echoFailures(n *Node) error {
	open, err := t.failures("WHERE node = ? AND lane = ? AND due > 0", n.Name, task.Purges)
	if err != nil {
		return err
	}
	for _, f := range open {
		if err := t.echo(n, f, f.retryable()); err != nil {
			return err
		}
	}
	return nil
}

// handOutRetries adds the retries that are due to the orders of idle nodes.
func (t *tx) handOutRetries(reports []*fleet.Report, orders []fleet.Order) error {
	idle := map[string]int{}
	for i, r := range reports {
		if o := orders[i]; slices.Contains(r.Idle[:], true) && o.Refused == "" && !o.Reset && o.Hold == "" {
			idle[r.Node] = i
		}
	}
	var failing []string
	err := eachIn(t, "SELECT name FROM nodes WHERE EXISTS (SELECT 1 FROM failures WHERE node = name) AND name IN",
		slices.Collect(maps.Keys(idle)), func(rows *sql.Rows) error {
			failing = append(failing, "")
			return rows.Scan(&failing[len(failing)-1])
		})
	if err != nil {
		return err
	}
	// The rest waits for the next heartbeat, so that the answer to a whole region stays small.
	room := 4 * fleet.PageWeight
	for _, node := range failing {
		i := idle[node]
		for lane := range task.Lanes {
			if !reports[i].Idle[lane] || room <= 0 {
				continue
			}
			err := t.each(selectFailures+"WHERE node = ? AND lane = ? AND due > 0 AND due <= ? ORDER BY due LIMIT ?",
				row{node, lane, t.now.UnixMilli(), retriesAtOnce}, func(rows *sql.Rows) error {
					f, err := scanFailure(rows)
					retry := fleet.Retry{Task: f.Task, Lane: lane, Work: f.retryable(), Generation: f.Generation}
					orders[i].Retries = append(orders[i].Retries, retry)
					if room -= retry.Size(); err == nil && room <= 0 {
						return errEnough
					}
					return err
				})
			if err != nil {
				return err
			}
		}
	}
	return nil
}
