package culpritprom_test

import (
	"fmt"

	"github.com/prometheus/client_golang/prometheus"

	culpritprom "github.com/culprit-go/culprit/contrib/prometheus"
	"github.com/culprit-go/culprit/hedge"
)

func ExampleHedge() {
	registry := prometheus.NewRegistry()
	registry.MustRegister(culpritprom.Hedge("stock", hedge.New(hedge.Config{})))
	families, err := registry.Gather()
	fmt.Println(families[0].GetName(), err)
	// Output: culprit_hedge_calls_total <nil>
}
