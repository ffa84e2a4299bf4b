//go:build linux

package main

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"log/slog"
	"math"
	"net"
	"os"
	"runtime"
	"runtime/metrics"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/culprit-go/culprit"
)

func startAll(names []string) (children []*child, stop func(), err error) {
	stop = func() {
		for _, c := range children {
			c.kill()
			os.RemoveAll(c.dir)
		}
	}
	for _, name := range names {
		c, err := startChild(name, "none")
		if err != nil {
			return nil, stop, err
		}
		children = append(children, c)
	}
	return children, stop, nil
}

// idle measures what each tool costs a service that has nothing to do.
func idle(args []string) error {
	flags := flag.NewFlagSet("idle", flag.ExitOnError)
	length := flags.Duration("length", time.Minute, "how long to measure")
	_ = flags.Parse(args)
	names := append([]string{"none"}, contenders...)
	children, stop, err := startAll(names)
	defer stop()
	if err != nil {
		return err
	}
	time.Sleep(2 * time.Second)
	before := make([]time.Duration, len(children))
	for i, c := range children {
		before[i] = c.cpu()
	}
	time.Sleep(*length)
	fmt.Println("| Tool | CPU, of one core | Peak RSS |")
	for i, c := range children {
		fmt.Printf("| %s | %.3f%% | %.1f MB |\n", names[i], 100*(c.cpu()-before[i]).Seconds()/length.Seconds(), float64(c.memory("VmHWM"))/1e6)
	}
	return nil
}

// startUp is left out of the throughput. In it the recorder takes its first baseline and finds that it cannot afford
// the trace, which would weigh far more in a round of seconds than in a service's life.
const startUp = 6 * time.Second

// throughput saturates a service with a tool and one without, both at once. They then share whatever the machine does
// to them, which separate runs would not, and each is measured in requests for a second of its own CPU time: that is
// what sets a saturated service's throughput.
func throughput(args []string) error {
	flags := flag.NewFlagSet("throughput", flag.ExitOnError)
	rounds := flags.Int("rounds", 6, "how many pairs of fresh processes to run for each tool")
	length := flags.Duration("length", 10*time.Second, "how long each round lasts")
	tools := flags.String("tools", strings.Join(contenders, ","), "the tools to run; none shows the noise")
	_ = flags.Parse(args)
	fmt.Println("| Tool | Requests a CPU second without it | Change, with its standard error | Added peak RSS |")
	for tool := range strings.SplitSeq(*tools, ",") {
		var changes, bare []float64
		var added int64
		for range *rounds {
			children, stop, err := startAll([]string{"none", tool})
			if err != nil {
				stop()
				return err
			}
			var perCPU [2]float64
			var all sync.WaitGroup
			for i, c := range children {
				all.Go(func() {
					hammer(c.addr, startUp)
					before := c.cpu()
					perCPU[i] = float64(hammer(c.addr, *length)) / (c.cpu() - before).Seconds()
				})
			}
			all.Wait()
			added = max(added, children[1].memory("VmHWM")-children[0].memory("VmHWM"))
			stop()
			changes, bare = append(changes, 100*(perCPU[1]/perCPU[0]-1)), append(bare, perCPU[0])
		}
		mean, spread := meanAndError(changes)
		fmt.Printf("| %s | %.0f | %+.1f%% ± %.1f | %.1f MB |\n", tool, median(bare), mean, spread, float64(added)/1e6)
	}
	return nil
}

// pause measures the longest time for which the world is stopped while an incident is taken.
func pause([]string) error {
	dir, err := os.MkdirTemp("", "bench-pause-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	rec, err := culprit.Start(culprit.Config{Dir: dir, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return err
	}
	defer rec.Close()
	// The runtime's counts only grow, so each row's longest pause is the highest bucket that has gained.
	pauses := func() *metrics.Float64Histogram {
		samples := []metrics.Sample{{Name: "/sched/pauses/total/other:seconds"}, {Name: "/sched/pauses/total/gc:seconds"}}
		metrics.Read(samples)
		all := samples[0].Value.Float64Histogram()
		for i, n := range samples[1].Value.Float64Histogram().Counts {
			all.Counts[i] += n
		}
		return all
	}
	fmt.Println("| Goroutines | Longest pause |")
	for _, n := range []int{1950, 100_000} {
		for runtime.NumGoroutine() < n {
			go awaitReply()
		}
		time.Sleep(5 * time.Second)
		before := pauses()
		if _, err := rec.Capture(context.Background(), ""); err != nil {
			return err
		}
		after, longest := pauses(), 0.0
		for i, count := range after.Counts {
			if count > before.Counts[i] {
				longest = after.Buckets[i+1]
			}
		}
		fmt.Printf("| %d | %.1f ms |\n", n, 1000*longest)
	}
	return nil
}

func meanAndError(values []float64) (mean, standardError float64) {
	n, squares := float64(len(values)), 0.0
	for _, v := range values {
		mean += v / n
	}
	for _, v := range values {
		squares += (v - mean) * (v - mean)
	}
	return mean, math.Sqrt(squares / (n - 1) / n)
}

// hammer keeps 32 connections busy and returns the replies. It is as cheap as a client can be, to leave the CPU to
// the service.
func hammer(addr string, length time.Duration) int64 {
	request := []byte("GET /orders/7 HTTP/1.1\r\nHost: shop\r\n\r\n")
	var replies atomic.Int64
	var all sync.WaitGroup
	end := time.Now().Add(length)
	for range 32 {
		all.Go(func() {
			conn, err := net.Dial("tcp", addr)
			if err != nil {
				return
			}
			defer conn.Close()
			for buf := make([]byte, 1024); time.Now().Before(end); {
				if _, err := conn.Write(request); err != nil {
					return
				}
				if n, _ := conn.Read(buf); !bytes.HasSuffix(buf[:n], []byte("}\n")) {
					return
				}
				replies.Add(1)
			}
		})
	}
	all.Wait()
	return replies.Load()
}
