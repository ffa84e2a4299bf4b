package agent

import (
	"context"
	"sync"

	"github.com/culprit-go/culprit/cdn/internal/fleet"
	"github.com/culprit-go/culprit/cdn/internal/task"
)

// runRetries does the retries of a lane that the engine hands out, apart from the log, which has gone on.
func (s *session) runRetries(ctx context.Context, lane task.Lane, limits *origins) {
	purger := newPurger(s)
	defer purger.wait()
	var retries []fleet.Retry
	for s.await(ctx, func() bool { retries = s.retries[lane]; return len(retries) > 0 }) {
		jobs := make([]*job, len(retries))
		for i, r := range retries {
			jobs[i] = &job{Work: r.Work}
		}
		if lane == task.Purges {
			purger.run(ctx, jobs, 2*s.settings.PurgeTimeout) // each gets all its time
		} else {
			var running sync.WaitGroup
			for _, j := range jobs {
				running.Go(func() { s.prefetch(ctx, j, limits) })
			}
			running.Wait()
		}
		s.update(func() {
			if s.retries[lane] = nil; ctx.Err() != nil {
				return // they are still due, and will be handed out again
			}
			for i, r := range retries {
				s.fail(fleet.Failure{Task: r.Task, Lane: lane, Problems: jobs[i].problems, Generation: r.Generation})
			}
		})
	}
}
