package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/culprit-go/culprit/cdn/internal/client"
	"github.com/culprit-go/culprit/cdn/internal/stats"
)

// operating is calling for the commands that need an admin key.
func operating(cmd *cobra.Command, run func(context.Context, caller, []string) error) *cobra.Command {
	return calling(cmd, []string{adminKeysVariable}, run)
}

func statsCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "stats", Short: "Show queues, rates, keys, engines and proxies", Args: cobra.NoArgs}
	return operating(cmd, func(ctx context.Context, c caller, _ []string) error {
		s, err := c.Stats(ctx)
		if err != nil {
			return err
		}
		return c.show(s, func(t *textTable) { t.stats(s) })
	})
}

func nodeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "node",
		Short: "List, drain, resume and remove nodes",
		RunE: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				return fmt.Errorf("node is followed by list, drain, resume or remove, not %q", args[0])
			}
			return errors.New("node is followed by list, drain, resume or remove")
		},
	}
	cmd.AddCommand(
		operating(&cobra.Command{Use: "list", Short: "List the nodes, with their state and lag", Args: cobra.NoArgs}, listNodes),
		nodeAction("drain", "Take nodes out of service, so that tasks are processed without them", (*client.Client).Drain),
		nodeAction("resume", "Put nodes back into service; they catch up first", (*client.Client).Resume),
		nodeAction("remove", "Take nodes out of the fleet, so that tasks are complete without them", (*client.Client).Remove),
	)
	return cmd
}

func listNodes(ctx context.Context, c caller, _ []string) error {
	s, err := c.Stats(ctx)
	if err != nil {
		return err
	}
	if len(s.Nodes) == 0 {
		s.Nodes = []stats.Node{}
		c.note("no agent has connected yet")
	}
	return c.show(s.Nodes, func(t *textTable) { t.nodes(s.Nodes, s.Time) })
}

func nodeAction(name, short string, act func(*client.Client, context.Context, string) (stats.Node, error)) *cobra.Command {
	cmd := &cobra.Command{Use: name + " NAME...", Short: short, Args: someArgs("the name of a node")}
	return operating(cmd, func(ctx context.Context, c caller, names []string) error {
		return forEachNamed(names, func(name string) error {
			node, err := act(c.Client, ctx, name)
			if err != nil {
				return err
			}
			return c.show(node, func(t *textTable) { t.row(node.Name, node.State) })
		})
	})
}

func reloadCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "reload",
		Short: "Have engines read their keys and limits again",
		Long:  "Have each engine in --engine read its keys and limits again. One whose file is bad keeps the old ones.",
		Args:  cobra.NoArgs,
	}
	return operating(cmd, func(ctx context.Context, c caller, _ []string) error {
		reloaded, err := c.Reload(ctx)
		return errors.Join(err, c.show(append([]string{}, reloaded...), func(t *textTable) {
			for _, engine := range reloaded {
				t.row(engine, "reloaded")
			}
		}))
	})
}
