package blocking

import (
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"example.com/scenarios/kit"
)

// lockFiles has every request wait in the kernel for a file lock.
var lockFiles = kit.Scenario{Name: "syscall-threads", Rule: "thread-pile-up", Rate: 200, Clients: 80, WarmUp: time.Second, Shows: inEither, Service: func(env kit.Env) http.Handler {
	slots := make(chan struct{}, kit.Pick(env, 1000, 2))
	return kit.Handle(func(*http.Request) ([]byte, error) {
		select {
		case slots <- struct{}{}:
			defer func() { <-slots }()
		default:
			return nil, errors.New("busy")
		}
		file, err := os.Create(filepath.Join(env.Dir, "lock"))
		if err != nil {
			return nil, err
		}
		defer file.Close()
		err = syscall.Flock(int(file.Fd()), syscall.LOCK_EX) // culprit: syscall-threads
		time.Sleep(100 * time.Millisecond)
		return nil, err
	})
}}
