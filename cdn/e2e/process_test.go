//go:build linux

package e2e

import (
	"bytes"
	"flag"
	"fmt"
	"log"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/culprit-go/culprit/cdn/internal/testbed"
)

var program string

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "refreshd")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	program = filepath.Join(dir, "refreshd")
	race := fmt.Sprint("-race=", underRace())
	if out, err := exec.Command("go", "build", race, "-o", program, "../cmd/refreshd").CombinedOutput(); err != nil {
		log.Panicf("%v\n%s", err, out)
	}
	// The tests mostly wait. The command line is parsed later, and still has the last word.
	_ = flag.Set("test.parallel", "4")
	m.Run()
}

// process is a role that runs until its test ends.
type process struct {
	t       testing.TB
	args    []string
	env     []string
	address string
	logFile string

	cmd    *exec.Cmd
	exited chan struct{}
}

// environment is the test's own, without a developer's settings.
func environment(more ...string) []string {
	return append(slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "REFRESHD_") }), more...)
}

func launch(t testing.TB, env []string, args ...string) *process {
	dir := t.TempDir()
	p := &process{t: t, env: env, address: testbed.FreeAddr(t), logFile: filepath.Join(dir, "log")}
	p.args = slices.Concat(args[:1], []string{"--listen", p.address, "--drain", "0", "--incidents", filepath.Join(dir, "incidents")}, args[1:])
	t.Cleanup(func() {
		p.kill()
		text := p.log()
		if strings.Contains(text, "DATA RACE") || strings.Contains(text, "panic") {
			t.Errorf("%s failed:\n%s", args[0], text)
		} else if t.Failed() {
			t.Logf("the end of the log of %s:\n%s", p.args, text[max(0, len(text)-3000):])
		}
	})
	p.start()
	return p
}

func (p *process) start() {
	p.t.Helper()
	out, err := os.OpenFile(p.logFile, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	must(p.t, err)
	defer out.Close()
	starts := strings.Count(p.log(), "msg=started")
	cmd, exited := exec.Command(program, p.args...), make(chan struct{})
	cmd.Env, cmd.Stdout, cmd.Stderr = environment(p.env...), out, out
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	must(p.t, cmd.Start())
	p.cmd, p.exited = cmd, exited
	go func() {
		_ = cmd.Wait()
		close(exited)
	}()
	testbed.Eventually(p.t, p.args[0]+" starts", func() bool { return p.ended() || strings.Count(p.log(), "msg=started") > starts })
}

func (p *process) url() string { return "http://" + p.address }

func (p *process) log() string {
	text, _ := os.ReadFile(p.logFile)
	return string(bytes.TrimSpace(text))
}

func (p *process) signal(s os.Signal) { _ = p.cmd.Process.Signal(s) }

func (p *process) ended() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// kill is kill -9.
func (p *process) kill() {
	p.signal(syscall.SIGKILL)
	<-p.exited
}

// wait returns the exit status.
func (p *process) wait() int {
	p.t.Helper()
	testbed.Eventually(p.t, p.args[0]+" exits", p.ended)
	return p.cmd.ProcessState.ExitCode()
}

var probes = &http.Client{Timeout: time.Minute, Transport: &http.Transport{DisableKeepAlives: true, ExpectContinueTimeout: time.Minute}}

// readiness returns the status of /readyz, or 0 if nothing answers.
func (p *process) readiness() int {
	resp, err := probes.Get(p.url() + "/readyz")
	if err != nil {
		return 0
	}
	defer resp.Body.Close()
	return resp.StatusCode
}

func (p *process) awaitReady() *process {
	p.t.Helper()
	testbed.Eventually(p.t, p.args[0]+" is ready", func() bool { return p.readiness() == http.StatusOK })
	return p
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func underRace() bool {
	info, _ := debug.ReadBuildInfo()
	return slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}
