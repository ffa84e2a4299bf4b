package blocking

import (
	"net/http"
	"sync"
	"time"

	"example.com/scenarios/kit"
)

// settings takes its read lock again while a writer is waiting.
var settings = kit.Scenario{Name: "recursive-rlock", Rule: "recursive-lock", Rate: 400, Clients: 20, Shows: inEither, Service: func(env kit.Env) http.Handler {
	c := &config{name: "shop"}
	go func() {
		for range time.Tick(20 * time.Millisecond) {
			c.rename("shop")
		}
	}()
	return kit.Handle(func(*http.Request) ([]byte, error) { return []byte(c.banner(env.Fixed)), nil })
}}

type config struct {
	mu   sync.RWMutex
	name string
}

func (c *config) rename(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.name = name
}

func (c *config) currentName() string {
	c.mu.RLock() // culprit: recursive-rlock
	defer c.mu.RUnlock()
	return c.name
}

func (c *config) banner(fixed bool) string {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if fixed {
		return "Welcome to " + c.name
	}
	time.Sleep(2 * time.Millisecond)
	return "Welcome to " + c.currentName()
}
