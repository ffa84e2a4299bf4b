package cpu

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"

	"example.com/scenarios/kit"
)

// journal writes each field of each record straight to its file.
var journal = kit.Scenario{Name: "small-writes", Rule: "small-writes", Rate: 200, Service: func(env kit.Env) http.Handler {
	return kit.Handle(func(r *http.Request) ([]byte, error) {
		file, err := os.OpenFile(filepath.Join(env.Dir, fmt.Sprint("journal", kit.ID(r)%8)), os.O_CREATE|os.O_WRONLY, 0o600)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		buffered := bufio.NewWriter(file)
		out := kit.Pick[io.Writer](env, file, buffered)
		field := []byte("12.50,")
		for range 3000 {
			_, _ = out.Write(field) // culprit: small-writes
		}
		return nil, buffered.Flush()
	})
}}
