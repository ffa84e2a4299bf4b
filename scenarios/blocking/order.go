package blocking

import (
	"net/http"
	"sync"
	"time"

	"example.com/scenarios/kit"
)

// ledger locks its accounts and its audit log in one order to pay, and in the other to audit.
var ledger = kit.Scenario{Name: "lock-order", Rule: "lock-order", Rate: 400, Clients: 20, Shows: inEither, Service: func(env kit.Env) http.Handler {
	b := &books{}
	audit := kit.Pick(env, b.audit, b.pay)
	return http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if kit.ID(r)%2 == 0 {
			b.pay()
		} else {
			audit()
		}
	})
}}

type books struct {
	accounts, log sync.Mutex
	entries       int
}

func (b *books) pay() {
	b.accounts.Lock()
	defer b.accounts.Unlock()
	if b.entries < 20 {
		time.Sleep(5 * time.Millisecond) // the first ones load their accounts
	}
	b.log.Lock() // culprit: lock-order
	defer b.log.Unlock()
	b.entries++
}

func (b *books) audit() {
	b.log.Lock()
	defer b.log.Unlock()
	time.Sleep(5 * time.Millisecond)
	b.accounts.Lock() // culprit: lock-order
	defer b.accounts.Unlock()
	b.entries++
}
