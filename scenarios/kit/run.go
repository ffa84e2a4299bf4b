package kit

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// Run is a running scenario.
type Run struct {
	// Address is the service's host and port. It serves net/http/pprof too.
	Address string
	// Log is the file that has the service's standard error.
	Log string
	// Upstream is the other service.
	Upstream *httptest.Server
	// Exited is closed when the service's process has ended.
	Exited chan struct{}

	scenario Scenario
	secure   *httptest.Server
	child    *exec.Cmd
	ctx      context.Context
	cancel   context.CancelFunc
	clients  sync.WaitGroup
}

// Start runs a scenario's service, by starting program, whose main function must call ServeIfChild. The service keeps
// its files in dir.
func Start(program string, s Scenario, fixed bool, dir string) (*Run, error) {
	r := &Run{Log: filepath.Join(dir, "stderr.log"), Exited: make(chan struct{}), scenario: s, child: exec.Command(program)}
	r.ctx, r.cancel = context.WithCancel(context.Background())
	r.Upstream = httptest.NewServer(http.HandlerFunc(r.upstream))
	r.secure = httptest.NewUnstartedServer(http.HandlerFunc(r.upstream))
	r.secure.Config.ErrorLog = log.New(io.Discard, "", 0)
	r.secure.StartTLS()
	env := Env{Fixed: fixed, Upstream: r.Upstream.URL, SecureUpstream: r.secure.URL, Dir: dir}
	if err := r.startChild(order{Name: s.Name, Env: env, Certificate: r.secure.Certificate().Raw}); err != nil {
		r.Stop()
		output, _ := os.ReadFile(r.Log)
		return nil, fmt.Errorf("starting %s: %w: %s", s.Name, err, output)
	}
	return r, nil
}

func (r *Run) startChild(o order) error {
	text, err := json.Marshal(o)
	if err != nil {
		return err
	}
	stderr, err := os.Create(r.Log)
	if err != nil {
		return err
	}
	defer stderr.Close()
	r.child.Stderr = stderr
	r.child.Env = append(append(os.Environ(), orderVariable+"="+string(text)), Pick(o.Env, r.scenario.Setenv, r.scenario.FixedSetenv)...)
	if _, err := r.child.StdinPipe(); err != nil {
		return err
	}
	stdout, err := r.child.StdoutPipe()
	if err != nil {
		return err
	}
	if err := r.child.Start(); err != nil {
		return err
	}
	line, err := bufio.NewReader(stdout).ReadString('\n')
	r.Address = strings.TrimSpace(line)
	go func() {
		_ = r.child.Wait()
		close(r.Exited)
	}()
	return err
}

// PID returns the service's process id.
func (r *Run) PID() int { return r.child.Process.Pid }

func (r *Run) upstream(w http.ResponseWriter, req *http.Request) {
	query := req.URL.Query()
	delay, _ := time.ParseDuration(query.Get("delay"))
	size, _ := strconv.Atoi(query.Get("size"))
	status, _ := strconv.Atoi(query.Get("status"))
	if sleep(req.Context(), r.ctx.Done(), delay) {
		w.WriteHeader(cmp.Or(status, http.StatusOK))
		_, _ = w.Write(make([]byte, size))
	}
}

// sleep reports whether it slept for all of d.
func sleep(ctx context.Context, stop <-chan struct{}, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
	case <-stop:
	}
	return false
}

// Load sends the scenario's requests until Stop. It returns once the fault has had time to show.
func (r *Run) Load() {
	clients := cmp.Or(r.scenario.Clients, 4)
	transport := &http.Transport{MaxIdleConnsPerHost: clients}
	context.AfterFunc(r.ctx, transport.CloseIdleConnections)
	var sent atomic.Int64
	start := time.Now()
	for range clients {
		r.clients.Go(func() {
			for r.ctx.Err() == nil {
				id := sent.Add(1)
				if rate := r.scenario.Rate; rate > 0 {
					sleep(r.ctx, nil, time.Until(start.Add(time.Duration(id)*time.Second/time.Duration(rate))))
				}
				if _, err := Get(r.ctx, transport, fmt.Sprintf("http://%s/?id=%d", r.Address, id)); err != nil {
					sleep(r.ctx, nil, 10*time.Millisecond)
				}
			}
		})
	}
	sleep(r.ctx, r.Exited, cmp.Or(r.scenario.WarmUp, 500*time.Millisecond))
}

// Get returns the body at url.
func Get(ctx context.Context, transport http.RoundTripper, url string) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	resp, err := (&http.Client{Transport: transport}).Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	return io.ReadAll(resp.Body)
}

// Stop ends the load, the service and its upstreams.
func (r *Run) Stop() {
	r.cancel()
	if r.child.Process != nil {
		_ = r.child.Process.Kill()
		<-r.Exited
	}
	r.clients.Wait()
	r.Upstream.Close()
	r.secure.Close()
}
