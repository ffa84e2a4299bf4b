package contrib_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/culprit-go/culprit/cache"
	culpritprom "github.com/culprit-go/culprit/contrib/prometheus"
	"github.com/culprit-go/culprit/gctune"
	"github.com/culprit-go/culprit/hedge"
)

func TestPrometheus(t *testing.T) {
	registry := prometheus.NewPedanticRegistry()
	target := httptest.NewServer(promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	defer target.Close()
	config, address := filepath.Join(t.TempDir(), "prometheus.yml"), fmt.Sprint("127.0.0.1:", freePort(t))
	must(t, os.WriteFile(config, fmt.Appendf(nil,
		"scrape_configs: [{job_name: shop, scrape_interval: 1s, static_configs: [{targets: [%q]}]}]", target.Listener.Addr()), 0o600))
	serve(t, "prometheus", "--config.file", config, "--web.listen-address", address, "--storage.tsdb.path", t.TempDir())

	rec, _ := capture(t)
	hedger := hedge.New(hedge.Config{})
	_, err := hedge.Do(t.Context(), hedger, func(context.Context) (int, error) { return 0, nil })
	must(t, err)
	prices, err := cache.New(cache.Config{MaxBytes: 8 << 20})
	must(t, err)
	defer prices.Close()
	must(t, prices.Set("tea", []byte("2.50")))
	prices.Get(nil, "tea")
	tuner, err := gctune.Start(gctune.Config{})
	must(t, err)
	defer tuner.Close()
	registry.MustRegister(culpritprom.Recorder(rec), culpritprom.Tuner(tuner), culpritprom.Cache("prices", prices),
		culpritprom.Hedge("stock", hedger), culpritprom.Hedge("search", hedge.New(hedge.Config{})))

	for _, truth := range []string{
		`culprit_incidents_total{signal="manual"} == 1`,
		`culprit_hedge_calls_total{name="stock"} == 1`,
		`culprit_hedge_withheld_total{name="search",reason="budget"} == 0`,
		`culprit_cache_hits_total{name="prices"} == 1`,
		`culprit_cache_max_bytes == 8 * 2^20`,
		`culprit_gctune_gogc_percent != 0`,
	} {
		eventually(t, func() error {
			resp, err := http.Get("http://" + address + "/api/v1/query?query=" + url.QueryEscape(truth))
			if err != nil {
				return err
			}
			defer resp.Body.Close()
			var answer struct {
				Data struct{ Result []json.RawMessage }
			}
			if err := json.NewDecoder(resp.Body).Decode(&answer); err != nil || len(answer.Data.Result) != 1 {
				return fmt.Errorf("%s has %d results (%w)", truth, len(answer.Data.Result), err)
			}
			return nil
		})
	}
}
