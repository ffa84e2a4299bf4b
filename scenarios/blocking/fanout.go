package blocking

import (
	"net/http"
	"sync"
	"time"

	"example.com/scenarios/kit"
)

// mailing starts a goroutine for every subscriber at once.
var mailing = kit.Scenario{Name: "fan-out", Rule: "goroutine-fan-out", Clients: 1, Shows: kit.InDump, Service: func(env kit.Env) http.Handler {
	return http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		const subscribers = 3000
		var wg sync.WaitGroup
		slots := make(chan struct{}, kit.Pick(env, subscribers, 16))
		for range subscribers {
			slots <- struct{}{}
			wg.Add(1)
			go deliver(&wg, slots) // culprit: fan-out
		}
		wg.Wait()
	})
}}

func deliver(wg *sync.WaitGroup, slots <-chan struct{}) {
	defer wg.Done()
	time.Sleep(30 * time.Second) // the mail server is slow
	<-slots
}
