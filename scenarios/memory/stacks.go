package memory

import (
	"net/http"

	"example.com/scenarios/kit"
)

// parsers keeps each of its workers waiting at the bottom of a deep recursion.
var parsers = kit.Scenario{Name: "stacks", Rule: "stack-memory", Rate: 50, Service: func(env kit.Env) http.Handler {
	input := make(chan byte)
	for range 500 {
		go func() {
			for {
				descend(kit.Pick(env, 25, 0), input)
			}
		}()
	}
	return http.HandlerFunc(func(http.ResponseWriter, *http.Request) { input <- 1 })
}}

func descend(depth int, input <-chan byte) byte {
	var scratch [8 << 10]byte
	if depth == 0 {
		scratch[depth] = <-input // culprit: stacks
	} else {
		scratch[depth] = descend(depth-1, input)
	}
	return scratch[scratch[0]]
}
