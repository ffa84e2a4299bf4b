package blocking

import (
	"context"
	"net/http"
	"time"

	"example.com/scenarios/kit"
)

// quotes leaves its slower carrier's goroutine blocked on a send.
var quotes = kit.Scenario{Name: "leak-send", Rule: "goroutine-leak", Rate: 200, Shows: inEither, Service: func(env kit.Env) http.Handler {
	return kit.Handle(func(*http.Request) ([]byte, error) {
		carriers := []string{"post", "courier"}
		answers := make(chan string, kit.Pick(env, 0, len(carriers)))
		for _, carrier := range carriers {
			go func() {
				answers <- carrier // culprit: leak-send
			}()
		}
		return []byte(<-answers), nil
	})
}}

// heartbeats starts a ticker for each request, and gives it a context that never ends. It also has a large pool of
// idle workers, which is no fault.
var heartbeats = kit.Scenario{Name: "leak-ticker", Rule: "goroutine-leak", Rate: 200, Shows: kit.InDump, Service: func(env kit.Env) http.Handler {
	jobs := make(chan int)
	for range 1500 {
		go func() {
			for job := range jobs {
				time.Sleep(time.Duration(job % 2))
			}
		}()
	}
	return http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		go keepAlive(kit.Pick(env, context.Background(), r.Context()))
		jobs <- kit.ID(r)
	})
}}

func keepAlive(ctx context.Context) {
	ticker := time.NewTicker(time.Minute)
	defer ticker.Stop()
	for {
		select { // culprit: leak-ticker
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
	}
}
