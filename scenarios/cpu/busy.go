package cpu

import (
	"net/http"
	"time"

	"example.com/scenarios/kit"
)

// dispatcher has a default case in its select, and so never waits.
var dispatcher = kit.Scenario{Name: "busy-select", Rule: "busy-loop", Rate: 100, Service: func(env kit.Env) http.Handler {
	jobs, stop := make(chan int, 100), make(chan struct{})
	go kit.Pick(env, spinForJobs, waitForJobs)(jobs, stop)
	return http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { jobs <- kit.ID(r) })
}}

func spinForJobs(jobs <-chan int, stop <-chan struct{}) {
	for {
		select { // culprit: busy-select
		case <-jobs:
		case <-stop:
			return
		default: //nolint:staticcheck // the fault itself
		}
	}
}

func waitForJobs(jobs <-chan int, stop <-chan struct{}) {
	for {
		select {
		case <-jobs:
		case <-stop:
			return
		}
	}
}

// poller watches the clock instead of sleeping.
var poller = kit.Scenario{Name: "polling", Rule: "busy-loop", Rate: 100, Service: func(env kit.Env) http.Handler {
	throttle := kit.Pick(env, watchClock, time.Sleep)
	return http.HandlerFunc(func(http.ResponseWriter, *http.Request) { throttle(8 * time.Millisecond) })
}}

func watchClock(d time.Duration) {
	for start, done := time.Now(), false; !done; {
		done = time.Since(start) >= d // culprit: polling
	}
}
