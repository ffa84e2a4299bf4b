package engine

import (
	"context"
	"slices"

	"github.com/culprit-go/culprit/cdn/internal/store"
	"github.com/culprit-go/culprit/cdn/internal/task"
)

// endings has how each last state is stored.
var endings = map[task.State]store.Ending{task.Complete: store.Complete, task.Failed: store.Failed, task.Cancelled: store.Cancelled}

// settle stores the endings that tasks have come to, before anyone is told of them. Whatever then happens to the nodes,
// and whichever engine is asked, the answer stays the same.
func (e *Engine) settle(ctx context.Context, nodes *snapshot, tasks []*store.Task) error {
	var ends []*store.End
	for _, t := range tasks {
		if t.Ending != store.Open && t.Ending != store.Cancelling {
			continue
		}
		if as, ended := endings[nodes.Status(t, false).Status]; ended {
			ends = append(ends, &store.End{Task: t, As: as, Rev: nodes.Rev})
		}
	}
	if ends == nil {
		return nil
	}
	return e.endings.Do(ctx, ends, len(ends))
}

func (e *Engine) commitEndings(batch [][]*store.End) error {
	ctx, ends := context.Background(), slices.Concat(batch...)
	if slices.ContainsFunc(ends, func(end *store.End) bool { return end.As == store.Cancelling }) {
		defer e.changed()
	}
	return e.failed(ctx, e.parts.Store.End(ctx, ends))
}
