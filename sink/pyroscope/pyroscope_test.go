package pyroscope_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/culprit-go/culprit"
	"github.com/culprit-go/culprit/sink/pyroscope"
)

// The requests themselves are held against the official client's in the module e2e.

func TestARetryRepeatsNoProfile(t *testing.T) {
	in := culprit.Incident{ID: "x", Dir: t.TempDir(), Program: "my shop", Host: "a,b=c}", Signal: "cpu", Files: []string{"cpu.pprof", "goroutines.pprof"}}
	for _, name := range in.Files {
		if err := os.WriteFile(filepath.Join(in.Dir, name), []byte("profile"), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	var got []string
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if got = append(got, r.FormValue("name")+" "+r.FormValue("units")); len(got) == 2 {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	sink, err := pyroscope.New(pyroscope.Config{URL: server.URL})
	if err != nil {
		t.Fatal(err)
	}
	first, second := sink.Send(t.Context(), in), sink.Send(t.Context(), in)
	server.Close()
	const name = "my_shop{culprit_signal=cpu,hostname=a_b_c_} "
	if want := []string{name + "samples", name + "goroutines", name + "goroutines"}; first == nil || second != nil || !slices.Equal(got, want) {
		t.Errorf("got %v, %v and %q", first, second, got)
	}
}

func ExampleNew() {
	_, err := pyroscope.New(pyroscope.Config{URL: "http://localhost:4040", Labels: map[string]string{"data center": "a"}})
	fmt.Println(err)
	// Output: pyroscope: the label "data center" must be letters, digits and ._
}
