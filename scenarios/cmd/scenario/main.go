// Scenario runs one of the scenarios under load until it is interrupted, for culprit explain to look at.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"example.com/scenarios"
	"example.com/scenarios/kit"
)

func main() {
	kit.ServeIfChild(scenarios.All())
	fixed := flag.Bool("fixed", false, "run the service with its fault fixed")
	idle := flag.Bool("idle", false, "send no requests")
	flag.Parse()
	if flag.NArg() != 1 {
		fmt.Fprintln(os.Stderr, "usage: scenario [-fixed] [-idle] NAME\n\nThe names, each with the rule that finds its fault:")
		for _, s := range scenarios.All() {
			fmt.Fprintf(os.Stderr, "  %-24s %s\n", s.Name, s.Rule)
		}
		os.Exit(2)
	}
	if err := run(flag.Arg(0), *fixed, *idle); err != nil {
		fmt.Fprintln(os.Stderr, "scenario:", err)
		os.Exit(2)
	}
}

func run(name string, fixed, idle bool) error {
	s, err := kit.Find(scenarios.All(), name)
	if err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "scenario")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	r, err := kit.Start(self, s, fixed, dir)
	if err != nil {
		return err
	}
	defer r.Stop()
	if !idle {
		r.Load()
	}
	fmt.Printf("%s is running as process %d, with its log in %s. Try:\nculprit explain %s\n", name, r.PID(), r.Log, r.Address)
	select {
	case <-ctx.Done():
		return nil
	case <-r.Exited:
		output, err := os.ReadFile(r.Log)
		fmt.Printf("%s", output)
		return err
	}
}
