package culprit_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/culprit-go/culprit"
)

func Example() {
	rec, err := culprit.Start(culprit.Config{Dir: "incidents"})
	if err != nil {
		log.Fatal(err)
	}
	defer rec.Close()

	mux := http.NewServeMux()
	mux.HandleFunc("GET /hello", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "hello") })
	log.Print(http.ListenAndServe("localhost:8080", rec.Middleware(mux)))
}

func ExampleRecorder_Capture() {
	dir, err := os.MkdirTemp("", "incidents")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	rec, err := culprit.Start(culprit.Config{Dir: dir, Window: 100 * time.Millisecond, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		log.Print(err)
		return
	}
	defer rec.Close()

	ctx, done := rec.Track(context.Background(), "import")
	defer done()
	incident, _ := rec.Capture(ctx, "the import looks wrong")
	_, err = os.Stat(filepath.Join(incident, "heap.pprof"))
	fmt.Println(err == nil)
	// Output: true
}
