// Package worker is a CPU-bound service: each request turns a batch of events into a compressed CSV file.
package worker

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"

	"github.com/culprit-go/culprit/gctune"

	"example.com/scenarios/kit"
)

const batchSize = 200

type event struct {
	ID      int64  `csv:"id"`
	Account int64  `csv:"account"`
	Amount  int64  `csv:"amount"`
	Country string `csv:"country"`
	Device  string `csv:"device"`
	Title   string `csv:"title"`
}

// Scenario is the worker, as it was written and as it is mended.
var Scenario = kit.Scenario{Name: "worker", Service: func(env kit.Env) http.Handler {
	if env.Fixed {
		if _, err := gctune.Start(gctune.Config{}); err != nil {
			panic(err)
		}
	}
	export, events := kit.Pick(env, exportSlowly, exportQuickly), sampleEvents(100*batchSize)
	return kit.Handle(func(*http.Request) ([]byte, error) {
		journal, err := os.OpenFile(filepath.Join(env.Dir, fmt.Sprint("journal-", rand.N(16))), os.O_CREATE|os.O_WRONLY, 0o600)
		if err != nil {
			return nil, err
		}
		defer journal.Close()
		return export(events[rand.N(len(events)-batchSize):][:batchSize], journal)
	})
}}

func sampleEvents(n int) []event {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(words ...string) string { return words[random.IntN(len(words))] }
	events := make([]event, n)
	for i := range events {
		events[i] = event{int64(i), random.Int64N(5000), random.Int64N(100_000), pick("DE", "FR", "JP", "US"), pick("phone", "laptop", "tablet"), ""}
		for range 16 {
			events[i].Title += pick("order ", "paid ", "open ", "cart ", "item ", "view ")
		}
	}
	return events
}
