package cpu

import (
	"net/http"
	"strconv"

	"example.com/scenarios/kit"
)

// pipeline hands each number to a goroutine of its own and waits for it.
var pipeline = kit.Scenario{Name: "scheduler", Rule: "scheduler-churn", Rate: 200, Clients: 2, Service: func(env kit.Env) http.Handler {
	batch := kit.Pick(env, 1, 10_000)
	return kit.Handle(func(*http.Request) ([]byte, error) {
		total, sums := 0, make(chan int)
		for from := 0; from < 10_000; from += batch {
			go sumOfSquares(from, from+batch, sums) // culprit: scheduler
			total += <-sums                         // culprit: scheduler
		}
		return strconv.AppendInt(nil, int64(total), 10), nil
	})
}}

func sumOfSquares(from, to int, sums chan<- int) {
	sum := 0
	for i := from; i < to; i++ {
		sum += i * i
	}
	sums <- sum // culprit: scheduler
}
