package culprit

import (
	"context"
	"net/http"
	"net/url"
	"reflect"
	"runtime"
	"runtime/trace"
	"strings"

	"github.com/culprit-go/culprit/internal/sense"
)

// Track times a unit of work, such as a message or a job, until done is called. An operation that is far slower than
// is usual for its name, or that does not end, is an incident. In the trace it is a task, which the returned context
// carries.
//
// Use a few fixed names: 128 are told apart, routes included, and the rest share one. done may be called from any
// goroutine, and more than once.
func (r *Recorder) Track(ctx context.Context, name string) (_ context.Context, done func()) {
	if r == nil || r.closed.Load() {
		return ctx, func() {}
	}
	counter := r.tracker.Find(name)
	if counter == nil {
		var function string
		if !r.tracker.Full() {
			var pc [1]uintptr
			frame, _ := runtime.CallersFrames(pc[:runtime.Callers(2, pc[:])]).Next()
			function = frame.Function
		}
		counter = r.tracker.Add(name, function)
	}
	call := r.tracker.Begin(counter)
	if !trace.IsEnabled() {
		return ctx, func() { call.End(counter) }
	}
	ctx, task := trace.NewTask(ctx, counter.Name())
	return ctx, func() {
		if call.End(counter) {
			task.End()
		}
	}
}

// Middleware times next's requests by route, as Track does. The route is the request's Pattern, which http.ServeMux
// sets; with another router it is the method and the start of the path, with anything like an id left out. Requests
// that upgrade the connection or ask for an event stream are meant to last, and are not timed.
//
// next gets the very ResponseWriter and Request that came in. A nil next means http.DefaultServeMux.
func (r *Recorder) Middleware(next http.Handler) http.Handler {
	if next == nil {
		next = http.DefaultServeMux
	}
	if r == nil {
		return next
	}
	m := &middleware{r: r, next: next}
	m.mux, _ = next.(*http.ServeMux)
	return m
}

type middleware struct {
	r    *Recorder
	next http.Handler
	mux  *http.ServeMux
}

const (
	unmatched = "(unmatched)"
	// middlewareFunction is on the stack of every request, for when the route's own handler is not known.
	middlewareFunction = "github.com/culprit-go/culprit.(*middleware).ServeHTTP"
)

func (m *middleware) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	if m.r.closed.Load() || meantToLast(req) {
		m.next.ServeHTTP(w, req)
		return
	}
	request := sense.Request{Method: req.Method, Host: req.Host, Path: req.URL.Path, Pattern: req.Pattern}
	if trace.IsEnabled() {
		// A region, unlike a task, needs no new context, and so no copy of the request.
		name, _ := m.route(request)
		defer trace.StartRegion(req.Context(), name).End()
	}
	call := m.r.tracker.BeginRequest(m, request)
	defer func() {
		counter := m.r.tracker.Find(req.Pattern)
		if counter == nil {
			request.Pattern = req.Pattern
			counter = m.counter(request)
		}
		m.r.tracker.EndRequest(call, counter)
	}()
	m.next.ServeHTTP(w, req)
}

func meantToLast(req *http.Request) bool {
	accept := req.Header["Accept"]
	return req.Method == http.MethodConnect || len(req.Header["Upgrade"]) > 0 ||
		len(accept) > 0 && strings.Contains(accept[0], "text/event-stream")
}

func (m *middleware) counter(request sense.Request) *sense.Counter {
	name, handler := m.route(request)
	if counter := m.r.tracker.Find(name); counter != nil {
		return counter
	}
	return m.r.tracker.Add(name, functionOf(handler))
}

// Name names a request that is still being served.
func (m *middleware) Name(request sense.Request) (name, function string) {
	name, handler := m.route(request)
	return name, functionOf(handler)
}

func (m *middleware) route(request sense.Request) (string, http.Handler) {
	switch {
	case m.mux != nil:
		handler, pattern := m.mux.Handler(&http.Request{Method: request.Method, Host: request.Host, URL: &url.URL{Path: request.Path}})
		if pattern == "" {
			return unmatched, nil
		}
		return pattern, handler
	case request.Pattern != "":
		return request.Pattern, m.next
	default:
		return outline(request.Method, request.Path), nil
	}
}

func functionOf(handler http.Handler) string {
	if f, ok := handler.(http.HandlerFunc); ok {
		if function := runtime.FuncForPC(reflect.ValueOf(f).Pointer()); function != nil {
			return strings.TrimSuffix(function.Name(), "-fm") // the mark of a method value
		}
	}
	return middlewareFunction
}

// outline names a request by the start of its path. Ids and tokens are left out: they would use up the names, and may
// be secret.
func outline(method, path string) string {
	const maxSegments = 3
	name := make([]byte, 0, 96)
	if !plainWord(method) {
		method = "OTHER"
	}
	name = append(append(name, method...), ' ')
	segments := 0
	for segment := range strings.SplitSeq(strings.TrimPrefix(path, "/"), "/") {
		if segments++; segments > maxSegments {
			return string(append(name, "/..."...))
		}
		if !plainWord(segment) {
			segment = "{id}"
		}
		name = append(append(name, '/'), segment...)
	}
	return string(name)
}

// plainWord reports whether s is letters, dashes and the like, or a version such as v2.
func plainWord(s string) bool {
	const maxLength = 24
	if len(s) == 2 && s[0] == 'v' && '0' <= s[1] && s[1] <= '9' {
		return true
	}
	return len(s) <= maxLength && !strings.ContainsFunc(s, func(c rune) bool {
		return (c < 'a' || c > 'z') && (c < 'A' || c > 'Z') && c != '-' && c != '_' && c != '.'
	})
}
