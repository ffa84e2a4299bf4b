//go:build linux

// Recorder measures the recorder beside mosn.io/holmes: how often each catches a fault, and what each costs.
//
//	go run ./recorder catch [-tries 10] [-only NAME,…] [-explain PATH-TO-CULPRIT]
//	go run ./recorder throughput [-rounds 6] [-length 10s]
//	go run ./recorder idle [-length 60s]
//	go run ./recorder pause
package main

import (
	"bufio"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

func main() {
	log.SetFlags(0)
	commands := map[string]func(args []string) error{"catch": catch, "throughput": throughput, "idle": idle, "pause": pause, "serve": serve}
	if len(os.Args) < 2 || commands[os.Args[1]] == nil {
		log.Fatal("usage: recorder catch|throughput|idle|pause [flags]")
	}
	if err := commands[os.Args[1]](os.Args[2:]); err != nil {
		log.Fatal(err)
	}
}

// child is one run of the service, in a process of its own.
type child struct {
	cmd   *exec.Cmd
	in    io.WriteCloser
	out   *bufio.Reader
	addr  string
	dir   string
	ended chan struct{}
}

func startChild(watcher, fault string) (*child, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	c := &child{ended: make(chan struct{})}
	if c.dir, err = os.MkdirTemp("", "bench-"+fault+"-"+watcher+"-"); err != nil {
		return nil, err
	}
	c.cmd = exec.Command(self, "serve", watcher, fault, c.dir)
	if c.in, err = c.cmd.StdinPipe(); err != nil {
		return nil, err
	}
	out, childOut, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer childOut.Close()
	c.cmd.Stdout, c.out = childOut, bufio.NewReader(out)
	if err := c.cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		_ = c.cmd.Wait() // it is killed, or crashes on purpose
		close(c.ended)
	}()
	line, err := c.out.ReadString('\n')
	c.addr = strings.TrimSpace(line)
	return c, err
}

func (c *child) say(word string) { fmt.Fprintln(c.in, word) }

func (c *child) signal(s syscall.Signal) { _ = c.cmd.Process.Signal(s) } // it may have ended

func (c *child) kill() {
	c.signal(syscall.SIGKILL)
	<-c.ended
}

func (c *child) gone() bool {
	select {
	case <-c.ended:
		return true
	default:
		return false
	}
}

// memory returns a line of /proc/PID/status, in bytes.
func (c *child) memory(key string) int64 {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", c.cmd.Process.Pid))
	_, rest, _ := strings.Cut(string(text), key+":")
	number, _, _ := strings.Cut(strings.TrimSpace(rest), " ")
	kb, _ := strconv.ParseInt(number, 10, 64)
	return kb << 10
}

// cpu returns the CPU time that the process has used, to the nanosecond.
func (c *child) cpu() (total time.Duration) {
	tasks := fmt.Sprintf("/proc/%d/task/", c.cmd.Process.Pid)
	entries, _ := os.ReadDir(tasks)
	for _, entry := range entries {
		text, _ := os.ReadFile(tasks + entry.Name() + "/schedstat")
		first, _, _ := strings.Cut(string(text), " ")
		ns, _ := strconv.ParseInt(first, 10, 64)
		total += time.Duration(ns)
	}
	return total
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[len(sorted)/2] + sorted[(len(sorted)-1)/2]) / 2
}
