package cli

import (
	"github.com/spf13/cobra"

	"github.com/culprit-go/culprit/cdn/internal/demo"
)

func demoCommand() *cobra.Command {
	var options demo.Options
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Start a small CDN on this machine, and show a stale page turn fresh",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return demo.Run(cmd.Context(), cmd.OutOrStdout(), options)
		},
	}
	cmd.Flags().StringVar(&options.Cache, "cache", "", "varnish, nginx, trafficserver or builtin (default: varnish if it is installed)")
	cmd.Flags().BoolVar(&options.Stay, "stay", false, "keep it running, to try the client and the status page")
	return cmd
}
