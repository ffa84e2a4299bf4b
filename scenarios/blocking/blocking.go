// Package blocking has the services whose goroutines leak, queue or deadlock.
package blocking

import (
	"net/http"

	"example.com/scenarios/kit"
)

// Scenarios returns the package's scenarios.
func Scenarios() []kit.Scenario {
	return append([]kit.Scenario{
		quotes, heartbeats, mailing, stock, rates, ranking, forgetful, ledger, settings, hub, batches, queue, orders,
		reports, recommendations, lockFiles,
	}, cgoScenarios...)
}

// cgoScenarios is filled only where there is a C compiler.
var cgoScenarios []kit.Scenario

const inEither = kit.InDump | kit.InProfile

// newClient returns a client that keeps its connections.
func newClient() *http.Client {
	return &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 100}}
}
