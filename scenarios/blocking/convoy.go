package blocking

import (
	"net/http"
	"sync"
	"time"

	"example.com/scenarios/kit"
)

// stock holds its lock while it asks the warehouse.
var stock = kit.Scenario{Name: "convoy", Rule: "lock-convoy", Rate: 100, Clients: 40, Shows: inEither, Service: func(env kit.Env) http.Handler {
	s := &inventory{client: newClient(), warehouse: env.Upstream + "?delay=200ms"}
	reserve := kit.Pick(env, s.reserveLocked, s.reserve)
	return kit.Handle(func(*http.Request) ([]byte, error) { return nil, reserve() })
}}

type inventory struct {
	mu        sync.Mutex
	reserved  int
	client    *http.Client
	warehouse string
}

func (s *inventory) reserveLocked() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	resp, err := s.client.Get(s.warehouse) // culprit: convoy
	if err != nil {
		return err
	}
	s.reserved++
	return resp.Body.Close()
}

func (s *inventory) reserve() error {
	resp, err := s.client.Get(s.warehouse)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.reserved++
	return resp.Body.Close()
}

// rates reloads its table under the write lock, in a function in which nobody waits.
var rates = kit.Scenario{
	Name: "convoy-reload", Rule: "lock-convoy", Rate: 200, Clients: 40, Shows: inEither, NeedsSource: true,
	Service: func(env kit.Env) http.Handler {
		t := &rateTable{}
		go kit.Pick(env, t.reloadLocked, t.reload)()
		return kit.Handle(func(*http.Request) ([]byte, error) { return t.current(), nil })
	},
}

type rateTable struct {
	mu    sync.RWMutex
	rates []byte
}

func (t *rateTable) current() []byte {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.rates
}

func (t *rateTable) reloadLocked() {
	t.mu.Lock()
	t.rates = fetchRates() // culprit: convoy-reload
	t.mu.Unlock()
}

func (t *rateTable) reload() {
	fresh := fetchRates()
	t.mu.Lock()
	t.rates = fresh
	t.mu.Unlock()
}

func fetchRates() []byte {
	time.Sleep(time.Hour) // the bank does not answer
	return []byte("1.08")
}
