package cpu

import (
	"io"
	"log/slog"
	"net/http"

	"example.com/scenarios/kit"
)

// auditTrail logs every item of every order.
var auditTrail = kit.Scenario{Name: "logging", Rule: "logging", Rate: 300, Service: func(env kit.Env) http.Handler {
	options := &slog.HandlerOptions{AddSource: true, Level: kit.Pick(env, slog.LevelDebug, slog.LevelInfo)}
	logger := slog.New(slog.NewJSONHandler(io.Discard, options))
	return kit.Handle(func(r *http.Request) ([]byte, error) {
		order := kit.ID(r)
		for item := range 1500 {
			logger.Debug("pricing an item", "order", order, "item", item%100) // culprit: logging
		}
		logger.Info("priced an order", "order", order)
		return nil, nil
	})
}}
