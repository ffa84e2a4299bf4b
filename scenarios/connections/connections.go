// Package connections has the services that misuse their HTTP connections.
package connections

import (
	"errors"
	"io"
	"net/http"

	"example.com/scenarios/kit"
)

// Scenarios returns the package's scenarios.
func Scenarios() []kit.Scenario { return []kit.Scenario{webhooks, health, search} }

func drain(resp *http.Response) error {
	_, err := io.Copy(io.Discard, resp.Body)
	return errors.Join(err, resp.Body.Close())
}
