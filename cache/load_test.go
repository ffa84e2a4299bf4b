package cache

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

type loader = func(context.Context) ([]byte, error)

func returns(value string) loader {
	return func(context.Context) ([]byte, error) { return []byte(value), nil }
}

func takes(d time.Duration, value string) loader {
	return func(ctx context.Context) ([]byte, error) {
		select {
		case <-time.After(d):
			return []byte(value), nil
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func wantLoad(t *testing.T, c *Cache, load loader, want string) {
	t.Helper()
	if got, err := c.Load(t.Context(), []byte(">"), "k", load); err != nil || string(got) != ">"+want {
		t.Errorf("Load = %.20q, %v; want %.20q", got, err, want)
	}
}

func inBubble(t *testing.T, cfg Config, test func(*testing.T, *Cache, *sync.WaitGroup)) {
	synctest.Test(t, func(t *testing.T) {
		var wg sync.WaitGroup
		test(t, open(t, cfg), &wg)
		wg.Wait()
	})
}

func TestOneLoadSurvivesItsFirstCaller(t *testing.T) {
	inBubble(t, Config{}, func(t *testing.T, c *Cache, wg *sync.WaitGroup) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		wg.Go(func() {
			if _, err := c.Load(ctx, nil, "k", takes(time.Second, "v")); !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("the first caller got %v", err)
			}
		})
		synctest.Wait()
		for range 100 {
			wg.Go(func() { wantLoad(t, c, returns("another"), "v") })
		}
		wg.Wait()
		wantValue(t, c, "k", "v")
		if n := c.Stats().Loads; n != 1 {
			t.Errorf("%d loads", n)
		}
	})
}

func TestAbandonedLoadIsCancelledAndNotJoined(t *testing.T) {
	inBubble(t, Config{}, func(t *testing.T, c *Cache, _ *sync.WaitGroup) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		_, _ = c.Load(ctx, nil, "k", func(ctx context.Context) ([]byte, error) {
			<-ctx.Done()
			time.Sleep(time.Second)
			return []byte("late"), nil
		})
		wantLoad(t, c, returns("fresh"), "fresh")
		time.Sleep(2 * time.Second)
		wantValue(t, c, "k", "fresh")
	})
}

func TestLoadDoesNotUndoAChange(t *testing.T) {
	for name, tc := range map[string]struct {
		change func(*Cache)
		want   string
	}{
		"delete":      {func(c *Cache) { c.Delete("k") }, ""},
		"set":         {func(c *Cache) { _ = c.Set("k", []byte("new")) }, "new"},
		"refused set": {func(c *Cache) { _ = c.Set("k", make([]byte, 1<<20)) }, ""},
		"delete and load": {func(c *Cache) {
			c.Delete("k")
			_, _ = c.Load(context.Background(), nil, "k", returns("new"))
		}, "new"},
	} {
		for _, refresh := range []bool{false, true} {
			inBubble(t, Config{MaxBytes: 1 << 20, TTL: time.Minute}, func(t *testing.T, c *Cache, wg *sync.WaitGroup) {
				if refresh {
					must(t, c.Set("k", []byte("old")))
					time.Sleep(50 * time.Second)
				}
				wg.Go(func() { wantLoad(t, c, takes(time.Second, "old"), "old") })
				synctest.Wait()
				tc.change(c)
				time.Sleep(2 * time.Second)
				if got, _ := c.Get(nil, "k"); string(got) != tc.want {
					t.Errorf("%s during a load (refresh: %v) left %q, want %q", name, refresh, got, tc.want)
				}
			})
		}
	}
}

func TestRefreshAhead(t *testing.T) {
	inBubble(t, Config{TTL: time.Minute, Jitter: -1}, func(t *testing.T, c *Cache, _ *sync.WaitGroup) {
		wantLoad(t, c, returns("old"), "old")
		time.Sleep(47 * time.Second)
		wantLoad(t, c, returns("too early"), "old")
		time.Sleep(2 * time.Second)
		start := time.Now()
		for range 10 {
			wantLoad(t, c, takes(time.Second, "new"), "old")
		}
		if time.Since(start) != 0 {
			t.Error("a hit waited for the refresh")
		}
		time.Sleep(30 * time.Second)
		wantValue(t, c, "k", "new")
		if s := c.Stats(); s.Loads != 2 || s.Refreshes != 1 {
			t.Errorf("%+v", s)
		}
	})
}

func TestFailingRefreshBacksOffAndNothingExpiredIsServed(t *testing.T) {
	inBubble(t, Config{TTL: time.Minute}, func(t *testing.T, c *Cache, _ *sync.WaitGroup) {
		down := errors.New("down")
		fails := func(context.Context) ([]byte, error) { return nil, down }
		must(t, c.Set("k", []byte("old")))
		for range 6000 {
			wantLoad(t, c, fails, "old")
			time.Sleep(10 * time.Millisecond)
		}
		if n := c.Stats().LoadErrors; n != maxTries {
			t.Errorf("%d refreshes failed, want %d", n, maxTries)
		}
		if _, err := c.Load(t.Context(), nil, "k", fails); !errors.Is(err, down) {
			t.Errorf("Load after the expiry = %v", err)
		}
		wantLoad(t, c, returns("new"), "new")
	})
}

func TestJitterSpreadsExpiryWithinTheTTL(t *testing.T) {
	inBubble(t, Config{TTL: 100 * time.Second}, func(t *testing.T, c *Cache, _ *sync.WaitGroup) {
		for i := range 1000 {
			_, err := c.Load(t.Context(), nil, strconv.Itoa(i), returns("v"))
			must(t, err)
		}
		time.Sleep(90*time.Second - 1)
		early := present(c, "", 1000)
		time.Sleep(5 * time.Second)
		middle := present(c, "", 1000)
		time.Sleep(5*time.Second + 1)
		if late := present(c, "", 1000); early != 1000 || middle < 350 || middle > 650 || late != 0 {
			t.Errorf("%d, %d and %d entries are left at 90, 95 and 100 s", early, middle, late)
		}
	})
}

func TestStuckLoadReleasesItsWaiters(t *testing.T) {
	for _, want := range []error{context.DeadlineExceeded, ErrClosed} {
		inBubble(t, Config{}, func(t *testing.T, c *Cache, _ *sync.WaitGroup) {
			stuck := make(chan struct{})
			defer close(stuck)
			if errors.Is(want, ErrClosed) {
				time.AfterFunc(time.Second, func() { c.Delete("k"); c.Close() })
			}
			_, err := c.Load(t.Context(), nil, "k", func(context.Context) ([]byte, error) { <-stuck; return nil, nil })
			if !errors.Is(err, want) {
				t.Errorf("Load = %v, want %v", err, want)
			}
		})
	}
}

func explode(context.Context) ([]byte, error) {
	time.Sleep(time.Second)
	panic("boom")
}

func TestLoadPanics(t *testing.T) {
	var logged strings.Builder
	log.SetOutput(&logged)
	defer log.SetOutput(os.Stderr)
	inBubble(t, Config{TTL: time.Minute}, func(t *testing.T, c *Cache, wg *sync.WaitGroup) {
		for range 3 {
			wg.Go(func() {
				defer func() {
					if got := fmt.Sprint(recover()); !strings.Contains(got, "boom") || !strings.Contains(got, "cache.explode") {
						t.Errorf("recovered %q", got)
					}
				}()
				_, _ = c.Load(t.Context(), nil, "k", explode)
			})
		}
		wg.Wait()
		if _, err := c.Load(t.Context(), nil, "k", func(context.Context) ([]byte, error) { runtime.Goexit(); return nil, nil }); err == nil {
			t.Error("a load that exited gave no error")
		}
		must(t, c.Set("k", []byte("v")))
		time.Sleep(50 * time.Second)
		wantLoad(t, c, explode, "v")
		time.Sleep(2 * time.Second)
	})
	if n := strings.Count(logged.String(), "panic=boom"); n != 1 {
		t.Errorf("logged %d panics, want the refresh's: %s", n, logged.String())
	}
}

func TestLoadReturnsWhatItCannotStore(t *testing.T) {
	c := open(t, Config{MaxBytes: 1 << 20})
	large := strings.Repeat("v", 1<<20)
	wantLoad(t, c, returns(large), large)
	wantMiss(t, c, "k")
}
