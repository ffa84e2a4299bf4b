// Command generate writes a trace of a busy HTTP server and its client to standard output.
//
//	generate MEGABYTES
package main

import (
	"encoding/json"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"runtime/trace"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
)

const clients = 64

type counter struct{ n atomic.Int64 }

func (c *counter) Write(p []byte) (int, error) {
	c.n.Add(int64(len(p)))
	return os.Stdout.Write(p)
}

type shop struct {
	mu     sync.Mutex
	visits int
}

// ServeHTTP is quick, except that one request in 5,000 backs off. A reader of the trace should find that.
func (s *shop) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	s.mu.Lock()
	s.visits++
	n := s.visits
	s.mu.Unlock()
	if n%5000 == 0 {
		backOff()
	}
	_ = json.NewEncoder(w).Encode(map[string]int{"visits": n})
}

func backOff() { time.Sleep(300 * time.Millisecond) }

func main() {
	megabytes, err := strconv.ParseInt(os.Args[len(os.Args)-1], 10, 64)
	if err != nil {
		log.Fatal("usage: generate MEGABYTES")
	}
	server := httptest.NewServer(new(shop))
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: clients}}
	var written counter
	if err := trace.Start(&written); err != nil {
		log.Fatal(err)
	}
	var all sync.WaitGroup
	for range clients {
		all.Go(func() {
			for written.n.Load() < megabytes*1e6 {
				resp, err := client.Get(server.URL)
				if err != nil {
					log.Fatal(err)
				}
				_, _ = io.Copy(io.Discard, resp.Body)
				resp.Body.Close()
			}
		})
	}
	all.Wait()
	trace.Stop()
}
