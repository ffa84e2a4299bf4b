package blocking

// #include <unistd.h>
import "C"

import (
	"errors"
	"net/http"
	"time"

	"example.com/scenarios/kit"
)

func init() { cgoScenarios = append(cgoScenarios, transcoder) }

// transcoder makes a slow call to C for every request at once.
var transcoder = kit.Scenario{Name: "cgo-threads", Rule: "thread-pile-up", Rate: 200, Clients: 80, WarmUp: time.Second, Shows: inEither, Service: func(env kit.Env) http.Handler {
	slots := make(chan struct{}, kit.Pick(env, 1000, 4))
	return kit.Handle(func(*http.Request) ([]byte, error) {
		select {
		case slots <- struct{}{}:
			defer func() { <-slots }()
		default:
			return nil, errors.New("busy")
		}
		transcode()
		return nil, nil
	})
}}

func transcode() {
	C.sleep(2) // culprit: cgo-threads
}
