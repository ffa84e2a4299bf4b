package hedge

import (
	"context"
	"io"
	"reflect"
)

// Do calls attempt, and calls it once more, concurrently, if the first call is late and h can afford it. attempt must
// be safe to run twice at once; [IsHedge] tells it which one it is.
//
// The first success wins. A failure is returned only when no attempt is pending, and is not retried; if both fail, the
// result is the first attempt's. When ctx ends, Do returns its error without waiting for the attempts.
//
// The context of every attempt is cancelled when Do returns, so an attempt should finish reading what it fetches. A
// success that is not returned is closed, if it is an [io.Closer] other than the one returned; [DoRelease] gives
// control over that.
//
// If an attempt panics, Do panics with a [*PanicError]. A panic after Do has returned is logged through [log/slog].
//
// Under [Never], or on behalf of a hedge, Do only counts the call and returns attempt(ctx).
func Do[V any](ctx context.Context, h *Hedger, attempt func(context.Context) (V, error)) (V, error) {
	return do(ctx, h, attempt, closeUnlessKept[V])
}

// DoRelease is like [Do], but gives each success that it does not return to release, perhaps on another goroutine and
// after it has returned. With a nil release such a result is left alone.
func DoRelease[V any](ctx context.Context, h *Hedger, attempt func(context.Context) (V, error), release func(V)) (V, error) {
	return do(ctx, h, attempt, func(lost, _ V) {
		if release != nil {
			release(lost)
		}
	})
}

func do[V any](ctx context.Context, h *Hedger, attempt func(context.Context) (V, error), release func(lost, kept V)) (V, error) {
	if !h.group.admit(ctx, true) {
		return attempt(ctx)
	}
	r := &race[V]{hedger: h, attempt: attempt, release: release}
	value, cancel, err := r.run(ctx)
	cancel()
	return value, err
}

func closeUnlessKept[V any](lost, kept V) {
	closer, ok := any(lost).(io.Closer)
	if !ok {
		return
	}
	v := reflect.ValueOf(closer)
	if v.Kind() == reflect.Pointer && v.IsNil() || v.Comparable() && any(lost) == any(kept) {
		return
	}
	_ = closer.Close() // nobody is left to tell
}
