// Package features is an IO-bound service: each request scores some items for a user, from features that a store has.
package features

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"strconv"
	"strings"
	"time"

	"example.com/scenarios/kit"
)

const (
	// catalogue items are in the cache from the start, and requests ask for the first popular of them.
	catalogue, popular         = 150_000, 400
	itemsScored                = 12
	itemFeatures, userFeatures = 12, 300
)

// The variables that give the service its store's URL, and the length of its minute.
const storeVariable, minuteVariable = "FEATURE_STORE", "FEATURE_MINUTE"

// scorer is the service as it was written, or as it is mended.
type scorer interface {
	user(ctx context.Context, id int) (float64, error)
	item(ctx context.Context, id int) (float64, error)
}

// Scenario returns the service. A minute that is shorter than a real one makes for a shorter run.
func Scenario(store string, minute time.Duration) kit.Scenario {
	env := []string{storeVariable + "=" + store, minuteVariable + "=" + minute.String()}
	return kit.Scenario{Name: "features", Setenv: env, FixedSetenv: env, Service: serve}
}

func serve(env kit.Env) http.Handler {
	minute, _ := time.ParseDuration(os.Getenv(minuteVariable))
	s := kit.Pick(env, newSlow, newMended)(os.Getenv(storeVariable), cmp.Or(minute, time.Minute), &http.Transport{MaxIdleConnsPerHost: 256})
	return kit.Handle(func(r *http.Request) ([]byte, error) {
		taste, err := s.user(r.Context(), rand.N(1_000_000))
		scores := make([]float64, itemsScored)
		for i := 0; err == nil && i < len(scores); i++ {
			scores[i], err = s.item(r.Context(), rand.N(popular))
			scores[i] *= taste
		}
		if err != nil {
			return nil, err
		}
		return json.Marshal(scores)
	})
}

func askStore(ctx context.Context, transport http.RoundTripper, url string) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	return io.ReadAll(resp.Body)
}

// Store is the feature store. It answers in about 4 ms, but one call in fifty meets a replica that takes 250.
func Store() http.Handler {
	document := func(n int) []byte {
		fields := make([]string, n)
		for i := range fields {
			fields[i] = fmt.Sprintf(`{"name":"feature_%d","value":%.3f,"version":7,"source":"daily"}`, i, rand.Float64())
		}
		return []byte("[" + strings.Join(fields, ",") + "]")
	}
	user, item := document(userFeatures), document(itemFeatures)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		delay := 3*time.Millisecond + rand.N(2*time.Millisecond)
		if rand.N(50) == 0 {
			delay = 250 * time.Millisecond
		}
		body := item
		if strings.HasPrefix(r.URL.Path, "/users/") {
			body = user
		}
		select {
		case <-time.After(delay):
			w.Header().Set("Content-Length", strconv.Itoa(len(body)))
			_, _ = w.Write(body)
		case <-r.Context().Done():
		}
	})
}
