package cpu

import (
	"net/http"
	"strconv"
	"sync"

	"example.com/scenarios/kit"
)

// ids appends to a slice whose size it knows.
var ids = kit.Scenario{Name: "slice-growth", Rule: "unsized-growth", Rate: 200, Service: func(env kit.Env) http.Handler {
	const n = 40_000
	spare := sync.Pool{New: func() any { return new(make([]row, 0, n)) }}
	return kit.Handle(func(*http.Request) ([]byte, error) {
		var rows []row
		if env.Fixed {
			sized := spare.Get().(*[]row)
			defer spare.Put(sized)
			rows = (*sized)[:0]
		}
		for i := range n {
			rows = append(rows, row{ID: int64(i)}) // culprit: slice-growth
		}
		return strconv.AppendInt(nil, int64(len(rows)), 10), nil
	})
}}

// index fills a map whose size it knows.
var index = kit.Scenario{Name: "map-growth", Rule: "unsized-growth", Rate: 200, BusyFixed: true, Service: func(env kit.Env) http.Handler {
	const n = 60_000
	spare := sync.Pool{New: func() any { return make(map[int]int, n) }}
	return kit.Handle(func(*http.Request) ([]byte, error) {
		positions := map[int]int{}
		if env.Fixed {
			positions = spare.Get().(map[int]int)
			defer spare.Put(positions)
			clear(positions)
		}
		for i := range n {
			positions[i*7] = i // culprit: map-growth
		}
		return strconv.AppendInt(nil, int64(len(positions)), 10), nil
	})
}}
