package cpu

import (
	"context"
	"net/http"
	"time"

	"example.com/scenarios/kit"
)

// feed makes a timer for each message that it reads.
var feed = kit.Scenario{Name: "timers", Rule: "timer-churn", Rate: 200, BusyFixed: true, Service: func(env kit.Env) http.Handler {
	return kit.Handle(func(*http.Request) ([]byte, error) {
		messages := make(chan struct{}, 10_000)
		for range cap(messages) {
			messages <- struct{}{}
		}
		deadline := time.After(time.Minute)
		for len(messages) > 0 {
			if !env.Fixed {
				deadline = time.After(time.Minute) // culprit: timers
			}
			select {
			case <-messages:
			case <-deadline:
				return nil, context.DeadlineExceeded
			}
		}
		return nil, nil
	})
}}
