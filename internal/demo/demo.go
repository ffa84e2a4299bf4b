// Package demo runs one of a few faulty services in a child process, and explains it.
package demo

import (
	"bufio"
	"context"
	"embed"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/pprof"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"time"

	"github.com/culprit-go/culprit/internal/demo/shop"
	"github.com/culprit-go/culprit/internal/diagnose"
	"github.com/culprit-go/culprit/internal/evidence"
	"github.com/culprit-go/culprit/internal/fetch"
	"github.com/culprit-go/culprit/internal/source"
)

// The shop's source travels with the command, so that the verdict can show it wherever the command is installed.
//
//go:embed shop/*.go
var shopSource embed.FS

const (
	shopModule = "github.com/culprit-go/culprit/internal/demo/shop"
	warmUp     = time.Second
	watchFor   = 4 * time.Second
)

// Scenario is a faulty service.
type Scenario struct {
	Name string
	// Story is what its users would see.
	Story   string
	handler func() http.Handler
	clients int
	// pause is the time between a client's requests.
	pause time.Duration
}

// Scenarios lists the demos, the default first.
func Scenarios() []Scenario {
	return []Scenario{
		{"convoy", "checkout hangs while the CPU is idle", shop.Checkout, 150, 0},
		{"cpu", "search uses a whole core", shop.Search, 4, 0},
		{"memory", "the memory of the log-in service climbs", shop.Login, 2, 5 * time.Millisecond},
		{"leak", "the goroutines of the quote service climb", shop.Quotes, 2, 5 * time.Millisecond},
		{"deadlock", "transfers between gift cards stop", shop.GiftCards, 40, 0},
	}
}

// Find returns the named scenario.
func Find(name string) (Scenario, error) {
	var names []string
	for _, s := range Scenarios() {
		if s.Name == name {
			return s, nil
		}
		names = append(names, s.Name)
	}
	return Scenario{}, fmt.Errorf("there is no demo %q; try %s", name, strings.Join(names, ", "))
}

// Serve is the child's part: it writes the service's address to out, and serves until in ends, as it does if the
// parent dies.
func (s Scenario) Serve(in io.Reader, out io.Writer) error {
	runtime.SetMutexProfileFraction(100)
	mux := http.NewServeMux()
	mux.Handle("/", s.handler())
	mux.HandleFunc("/debug/pprof/", pprof.Index)
	mux.HandleFunc("/debug/pprof/profile", pprof.Profile)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	server := &http.Server{Handler: mux}
	defer server.Close()
	go func() { _ = server.Serve(listener) }()
	fmt.Fprintln(out, listener.Addr())
	_, err = io.Copy(io.Discard, in)
	return err
}

// Run starts this executable with childArgs, which must make it call Serve, puts it under load and explains it.
// It tells the story to narration.
func (s Scenario) Run(ctx context.Context, childArgs []string, narration io.Writer) (*diagnose.Verdict, error) {
	address, stop, err := startChild(childArgs)
	if err != nil {
		return nil, fmt.Errorf("starting the demo service: %w", err)
	}
	defer stop()
	fmt.Fprintf(narration, "A small shop is running at %s, with %d customers. The trouble: %s.\n", address, s.clients, s.Story)
	defer s.load(ctx, "http://"+address)()
	time.Sleep(warmUp)

	fmt.Fprintf(narration, "\n$ culprit explain --duration %s %s\n\n", watchFor, address)
	loader, err := evidence.NewLoader(evidence.Options{})
	if err != nil {
		return nil, err
	}
	if err := fetch.Service(ctx, address, fetch.Options{Duration: watchFor}, loader); err != nil {
		return nil, err
	}
	verdict := diagnose.Explain(ctx, loader.Set(), diagnose.Options{Module: shopModule, Source: source.InFS(shopSource)})
	for i := range verdict.Findings {
		verdict.Findings[i].Command = "" // the service is about to be gone
	}
	return verdict, ctx.Err()
}

func startChild(args []string) (address string, stop func(), err error) {
	self, err := os.Executable()
	if err != nil {
		return "", nil, err
	}
	child := exec.Command(self, args...)
	child.Stderr = os.Stderr
	if _, err := child.StdinPipe(); err != nil {
		return "", nil, err
	}
	out, err := child.StdoutPipe()
	if err != nil {
		return "", nil, err
	}
	if err := child.Start(); err != nil {
		return "", nil, err
	}
	stop = func() {
		_ = child.Process.Kill()
		_ = child.Wait()
	}
	if address, err = bufio.NewReader(out).ReadString('\n'); err != nil {
		stop()
		return "", nil, err
	}
	return strings.TrimSpace(address), stop, nil
}
