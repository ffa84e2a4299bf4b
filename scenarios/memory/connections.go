package memory

import (
	"bufio"
	"net"
	"net/http"
	"strings"

	"example.com/scenarios/kit"
)

// gateway gives each of its idle connections a buffer for the largest message.
var gateway = kit.Scenario{Name: "connection-buffers", Rule: "connection-buffers", Rate: 50, Service: func(env kit.Env) http.Handler {
	conns := newRing[net.Conn](0)
	for range 300 {
		if conn, err := net.Dial("tcp", strings.TrimPrefix(env.Upstream, "http://")); err == nil {
			conns.add(conn)
			go relay(conn, kit.Pick(env, 512<<10, 4<<10))
		}
	}
	return http.NotFoundHandler()
}}

func relay(conn net.Conn, size int) {
	defer conn.Close()
	messages := bufio.NewReaderSize(conn, size) // culprit: connection-buffers
	for {
		if _, err := messages.ReadSlice('\n'); err != nil {
			return
		}
	}
}
