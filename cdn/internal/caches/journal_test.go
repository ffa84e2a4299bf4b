package caches

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/culprit-go/culprit/cdn/internal/target"
)

func TestJournal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "purges")
		j := &journal{path: path, window: time.Minute}
		defer func() { j.close() }()
		add := func(path string) {
			t.Helper()
			if err := j.add(target.Target{Host: "a.example", Path: path}); err != nil {
				t.Fatal(err)
			}
		}
		observe := func(run string, want ...string) {
			t.Helper()
			var mu sync.Mutex
			var got []string
			err := j.observe(t.Context(), run, func(_ context.Context, t target.Target) error {
				mu.Lock()
				defer mu.Unlock()
				got = append(got, t.Path)
				return nil
			})
			if slices.Sort(got); err != nil || !slices.Equal(got, want) {
				t.Fatalf("run %s got %v, %v; want %v", run, got, err, want)
			}
		}

		observe("first")
		add("/safe")
		time.Sleep(time.Minute)
		observe("first")
		add("/older")
		time.Sleep(time.Minute)
		observe("first")
		add("/recent")
		time.Sleep(time.Hour) // an outage forgets nothing
		down := func(context.Context, target.Target) error { return ErrDown }
		if err := j.observe(t.Context(), "second", down); !errors.Is(err, ErrDown) {
			t.Fatalf("a failed replay gave %v", err)
		}
		observe("second", "/older", "/recent")
		observe("second")

		j.close()
		j = &journal{path: path, window: time.Minute}
		observe("second")
		observe("third", "/older", "/recent")
	})
}
