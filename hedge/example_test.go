package hedge_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/culprit-go/culprit/hedge"
)

func ExampleDo() {
	h := hedge.New(hedge.Config{Delay: 10 * time.Millisecond}) // leave Delay out to follow the latency

	replica, err := hedge.Do(context.Background(), h, func(ctx context.Context) (string, error) {
		if hedge.IsHedge(ctx) {
			return "standby", nil
		}
		<-ctx.Done() // the primary has stalled
		return "", ctx.Err()
	})
	fmt.Println(replica, err)
	// Output: standby <nil>
}

func ExampleTransport() {
	server := httptest.NewServer(hedge.Middleware(http.NotFoundHandler()))
	defer server.Close()

	transport := hedge.Transport(http.DefaultTransport, hedge.Config{})
	client := &http.Client{Transport: transport}
	resp, err := client.Get(server.URL)
	if err != nil {
		panic(err)
	}
	defer resp.Body.Close()
	fmt.Println(resp.Status, transport.Stats().Calls)
	// Output: 404 Not Found 1
}
