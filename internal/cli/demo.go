package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/culprit-go/culprit/internal/demo"
)

func newDemo() *cobra.Command {
	var (
		output outputFlags
		child  bool
		long   strings.Builder
		names  []string
	)
	long.WriteString("Demo runs a small faulty service in a child process, under load, and explains it.\n\nScenarios:\n")
	for _, s := range demo.Scenarios() {
		fmt.Fprintf(&long, "  %-10s %s\n", s.Name, s.Story)
		names = append(names, s.Name)
	}
	cmd := &cobra.Command{
		Use:       "demo [SCENARIO]",
		Short:     "Run a faulty service and explain it",
		Long:      long.String(),
		Args:      cobra.MaximumNArgs(1),
		ValidArgs: names,
		RunE: func(cmd *cobra.Command, args []string) error {
			scenario, err := demo.Find(append(args, names[0])[0])
			if err != nil {
				return err
			}
			if child {
				return scenario.Serve(cmd.InOrStdin(), cmd.OutOrStdout())
			}
			if err := output.check(nil); err != nil {
				return err
			}
			verdict, err := scenario.Run(cmd.Context(), []string{"demo", "--child", scenario.Name}, cmd.ErrOrStderr())
			if err != nil {
				return err
			}
			return output.write(cmd.OutOrStdout(), verdict)
		},
	}
	output.register(cmd)
	cmd.Flags().BoolVar(&child, "child", false, "be the faulty service")
	_ = cmd.Flags().MarkHidden("child")
	return cmd
}
