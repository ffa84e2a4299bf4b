//go:build linux

package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"sync/atomic"
	"time"

	"mosn.io/holmes"

	"github.com/culprit-go/culprit"
)

const memoryLimit = 512 << 20

// watchers start a tool in the service, and return the handler to serve.
var watchers = map[string]func(dir string, h http.Handler) (http.Handler, error){
	"none": func(_ string, h http.Handler) (http.Handler, error) { return h, nil },
	"culprit": func(dir string, h http.Handler) (http.Handler, error) {
		rec, err := culprit.Start(culprit.Config{Dir: dir, MemoryLimit: memoryLimit})
		return rec.Middleware(h), err
	},
	"culprit-no-middleware": func(dir string, h http.Handler) (http.Handler, error) {
		_, err := culprit.Start(culprit.Config{Dir: dir, MemoryLimit: memoryLimit})
		return h, err
	},
	"holmes-5s": func(dir string, h http.Handler) (http.Handler, error) { return h, startHolmes(dir, "5s") },
	"holmes-1s": func(dir string, h http.Handler) (http.Handler, error) { return h, startHolmes(dir, "1s") },
}

// startHolmes turns on all five of its rules, which are off by default, with floors low enough for these faults.
func startHolmes(dir, interval string) error {
	h, err := holmes.New(
		holmes.WithCollectInterval(interval), holmes.WithDumpPath(dir), holmes.WithBinaryDump(),
		holmes.WithLogger(holmes.NewFileLog(filepath.Join(dir, "logs", "holmes.txt"), 0)), // it renames its file to rotate it
		holmes.WithMemoryLimit(memoryLimit), holmes.WithGoProcAsCPUCore(true),
		holmes.WithCPUDump(10, 25, 80, time.Minute), holmes.WithMemDump(30, 25, 80, time.Minute),
		holmes.WithGCHeapDump(10, 20, 40, time.Minute), holmes.WithThreadDump(10, 25, 100, time.Minute),
		holmes.WithGoroutineDump(10, 25, 2000, 10000, time.Minute),
	)
	if err != nil {
		return err
	}
	h.EnableCPUDump().EnableMemDump().EnableGCHeapDump().EnableThreadDump().EnableGoroutineDump().Start()
	return nil
}

type order struct {
	ID    int      `json:"id"`
	Items []string `json:"items"`
	Total float64  `json:"total"`
}

// inRequest is what the fault adds to each request.
var inRequest atomic.Pointer[func()]

func serveOrder(w http.ResponseWriter, _ *http.Request) {
	if extra := inRequest.Load(); extra != nil {
		(*extra)()
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(order{ID: 7, Items: []string{"tea", "milk", "bread"}, Total: 12.5})
}

// serve is the service. It prints its address, and then does what its standard input says.
func serve(args []string) error {
	f := faultNamed(args[1])
	if f.saturated {
		runtime.GOMAXPROCS(1) // so that two tries fit on a machine with two cores
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /orders/{id}", serveOrder)
	handler, err := watchers[args[0]](args[2], mux)
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	go func() { _ = http.Serve(listener, handler) }()
	fmt.Println(listener.Addr())
	if f.setUp != nil {
		f.setUp()
	}
	var think atomic.Int64
	think.Store(int64(400 * time.Millisecond))
	if f.clients {
		startClients(listener.Addr().String(), &think)
	}
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		if lines.Text() == "saturate" {
			think.Store(0)
		} else {
			go f.start()
		}
	}
	return nil
}

func startClients(addr string, think *atomic.Int64) {
	const clients = 16
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: clients}}
	for i := range clients {
		go func() {
			time.Sleep(time.Duration(think.Load()) * time.Duration(i) / clients)
			for {
				if resp, err := client.Get("http://" + addr + "/orders/7"); err == nil {
					_, _ = io.Copy(io.Discard, resp.Body)
					resp.Body.Close()
				}
				time.Sleep(time.Duration(think.Load()))
			}
		}()
	}
}
