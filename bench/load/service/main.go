// Command service is what the load benchmarks aim at. It prints its address, and serves until its input is closed.
package main

import (
	"bufio"
	"crypto/sha256"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	_ "net/http/pprof"
	"os"
	"sync"
	"time"
)

// answer has the headers that a web server sends with a small file, since a client must parse them.
const answer = "HTTP/1.1 200 OK\r\nServer: service\r\nDate: Mon, 02 Jan 2006 15:04:05 GMT\r\nContent-Type: text/plain\r\n" +
	"Content-Length: 2\r\nLast-Modified: Mon, 02 Jan 2006 15:04:05 GMT\r\nConnection: keep-alive\r\nETag: \"43b940e5-2\"\r\n" +
	"Accept-Ranges: bytes\r\n\r\nok"

func main() {
	bare := flag.Bool("bare", false, "answer without net/http, faster than any generator can ask")
	rounds := flag.Int("rounds", 0, "how many times a request hashes its page")
	stall := flag.Duration("stall", 0, "stop answering for this long, two seconds after the first request")
	flag.Parse()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(listener.Addr())
	if *bare {
		go serveBare(listener)
	} else {
		http.Handle("/", handler(*rounds, *stall))
		go func() { log.Fatal(http.Serve(listener, nil)) }()
	}
	_, _ = io.Copy(io.Discard, os.Stdin)
}

func handler(rounds int, stall time.Duration) http.HandlerFunc {
	var gate sync.RWMutex
	first := sync.OnceFunc(func() {
		time.AfterFunc(2*time.Second, func() {
			gate.Lock()
			defer gate.Unlock()
			time.Sleep(stall)
		})
	})
	return func(w http.ResponseWriter, _ *http.Request) {
		first()
		gate.RLock()
		defer gate.RUnlock()
		page := make([]byte, 4096)
		for range rounds {
			sum := sha256.Sum256(page)
			copy(page, sum[:])
		}
		_, _ = w.Write(page[:64])
	}
}

func serveBare(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			log.Fatal(err)
		}
		go func() {
			defer conn.Close()
			for in, reply := bufio.NewReader(conn), []byte(answer); ; {
				line, err := in.ReadSlice('\n')
				if err == nil && len(line) <= len("\r\n") {
					_, err = conn.Write(reply)
				}
				if err != nil {
					return
				}
			}
		}()
	}
}
