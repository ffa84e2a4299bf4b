package features

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"sync"
	"time"
)

type slow struct {
	store     string
	minute    time.Duration
	transport http.RoundTripper

	mu    sync.Mutex
	items map[int]*entry
}

type entry struct {
	features []*feature
	expires  time.Time
}

type feature struct {
	Name  *string
	Value *float64
}

func newSlow(store string, minute time.Duration, transport http.RoundTripper) scorer {
	s := &slow{store: store, minute: minute, transport: transport, items: map[int]*entry{}}
	for id := range catalogue {
		features := make([]*feature, itemFeatures)
		for i := range features {
			features[i] = &feature{Name: new("feature"), Value: new(0.5)}
		}
		s.keep(id, features)
	}
	return s
}

// keep lets every entry expire on the minute.
func (s *slow) keep(id int, features []*feature) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.items[id] = &entry{features, time.Now().Truncate(s.minute).Add(s.minute)}
}

func (s *slow) user(ctx context.Context, id int) (taste float64, err error) {
	text, err := askStore(ctx, s.transport, fmt.Sprintf("%s/users/%d", s.store, id))
	if err != nil {
		return 0, err
	}
	var features []map[string]any
	err = json.Unmarshal(text, &features)
	for _, f := range features {
		value, _ := f["value"].(float64)
		taste += value
	}
	return taste, err
}

func (s *slow) item(ctx context.Context, id int) (score float64, err error) {
	s.mu.Lock()
	e := s.items[id]
	s.mu.Unlock()
	if e == nil || time.Now().After(e.expires) {
		text, err := askStore(ctx, s.transport, fmt.Sprintf("%s/items/%d", s.store, id))
		if err != nil {
			return 0, err
		}
		e = new(entry)
		if err := json.Unmarshal(text, &e.features); err != nil {
			return 0, err
		}
		s.keep(id, e.features)
	}
	for _, f := range e.features {
		score += *f.Value
	}
	return score, nil
}
