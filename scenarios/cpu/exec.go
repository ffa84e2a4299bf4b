package cpu

import (
	"net/http"
	"os/exec"
	"sync"

	"example.com/scenarios/kit"
)

// hostInfo starts a program to learn what never changes.
var hostInfo = kit.Scenario{Name: "exec", Rule: "exec", Rate: 600, Service: func(env kit.Env) http.Handler {
	system := func() ([]byte, error) {
		return exec.Command("uname").Output() // culprit: exec
	}
	if env.Fixed {
		system = sync.OnceValues(system)
	}
	return kit.Handle(func(*http.Request) ([]byte, error) { return system() })
}}
