// Package scenarios holds small services, each with one fault and its fix, and the tests that explain them.
package scenarios

import (
	"slices"

	"example.com/scenarios/blocking"
	"example.com/scenarios/connections"
	"example.com/scenarios/cpu"
	"example.com/scenarios/crash"
	"example.com/scenarios/kit"
	"example.com/scenarios/latency"
	"example.com/scenarios/memory"
	"example.com/scenarios/remedies"
)

// All returns every scenario.
func All() []kit.Scenario {
	return slices.Concat(
		cpu.Scenarios(),
		memory.Scenarios(),
		blocking.Scenarios(),
		connections.Scenarios(),
		crash.Scenarios(),
		remedies.Scenarios(),
		latency.Scenarios(),
		latency.Healthy(),
	)
}
