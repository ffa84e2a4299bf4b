package web

import (
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/culprit-go/culprit/cdn/internal/keys"
	"github.com/culprit-go/culprit/cdn/internal/sign"
	"github.com/culprit-go/culprit/cdn/internal/task"
)

// Guard lets through the requests of known keys.
type Guard struct {
	Ring *keys.Ring

	mu sync.Mutex
	// held is the bytes of large bodies that handlers have in hand, by key and in all.
	held    map[string]int
	allHeld int
}

const (
	// A body up to this size costs no more than its connection does, and is not counted.
	smallBody = 16 << 10
	// Handling a body takes about five times its size. One key gets only half, so that its stalled uploads leave room.
	maxHeld = 128 << 20
)

// Call is a request that the guard let through.
type Call struct {
	*http.Request
	Key  *keys.Key
	Body []byte
}

// Handler answers a call. If it returns an error, it has written nothing.
type Handler func(http.ResponseWriter, Call) error

// Plain makes a Handler of one that needs neither the key nor the body.
func Plain(h http.Handler) Handler {
	return func(w http.ResponseWriter, c Call) error {
		h.ServeHTTP(w, c.Request)
		return nil
	}
}

// For guards a handler, for keys with one of the roles and bodies up to a size.
func (g *Guard) For(handler Handler, maxBody int, roles ...keys.Role) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		held := 0
		defer func() { g.hold(r, -held) }()
		call, err := g.admit(w, r, maxBody, &held, slices.Contains(roles, keys.Admin))
		if err == nil && !slices.Contains(roles, call.Key.Role) {
			err = task.Refuse(http.StatusForbidden, "",
				fmt.Sprintf("%s is a key with the role %s, and this route is for the role %s", call.Key.ID, call.Key.Role, roles[0]))
		}
		if err == nil {
			err = handler(w, call)
		}
		if err != nil {
			Refuse(w, err)
		}
	}
}

func unauthorized(err error) error { return task.Refuse(http.StatusUnauthorized, "", err.Error()) }

func (g *Guard) admit(w http.ResponseWriter, r *http.Request, maxBody int, held *int, forAdmins bool) (Call, error) {
	id := r.Header.Get(sign.KeyHeader)
	// A browser sends a password by itself, whichever site made it ask, so a password opens nothing that writes.
	if id == "" && forAdmins && (r.Method == http.MethodGet || r.Method == http.MethodHead) {
		if key := g.byPassword(r); key != nil {
			return Call{Request: r, Key: key}, nil
		}
		w.Header().Set("WWW-Authenticate", `Basic realm="refreshd", charset="UTF-8"`)
		return Call{}, unauthorized(errors.New(
			"send the headers Accesskey, Timestamp and Token, or an admin key's id and secret by Basic authentication"))
	}
	if err := sign.Fresh(r, time.Now()); err != nil {
		return Call{}, unauthorized(err)
	}
	key := g.Ring.Set()[id]
	if key == nil {
		return Call{}, unauthorized(sign.ErrToken)
	}
	body, err := g.readBody(r, maxBody, held)
	if err != nil {
		return Call{}, err
	}
	if err := sign.Verify(r, body, key.Secret); err != nil {
		return Call{}, unauthorized(err)
	}
	return Call{Request: r, Key: key, Body: body}, nil
}

func (g *Guard) byPassword(r *http.Request) *keys.Key {
	id, password, _ := r.BasicAuth()
	key := g.Ring.Set()[id]
	if key == nil || key.Role != keys.Admin {
		return nil
	}
	if got, want := sha256.Sum256([]byte(password)), sha256.Sum256([]byte(key.Secret)); subtle.ConstantTimeCompare(got[:], want[:]) != 1 {
		return nil
	}
	return key
}

// hold counts more bytes, or fewer, for a request's key, and reports whether they fit.
func (g *Guard) hold(r *http.Request, bytes int) bool {
	if bytes == 0 {
		return true
	}
	id := r.Header.Get(sign.KeyHeader)
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.held == nil {
		g.held = map[string]int{}
	}
	g.held[id] += bytes
	g.allHeld += bytes
	return g.held[id] <= maxHeld/2 && g.allHeld <= maxHeld
}

// readBody counts memory as bytes arrive, so that a length which is only claimed costs nothing.
func (g *Guard) readBody(r *http.Request, limit int, held *int) ([]byte, error) {
	size := smallBody
	if r.ContentLength >= 0 && r.ContentLength < smallBody {
		size = int(r.ContentLength) + 1 // room to see the end
	}
	body := make([]byte, 0, size)
	for r.ContentLength <= int64(limit) && len(body) <= limit {
		if len(body) == cap(body) {
			more := min(len(body), limit+1-len(body))
			if *held += more; !g.hold(r, more) {
				return nil, Unavailable("overloaded: too many large requests at once")
			}
			body = append(make([]byte, 0, len(body)+more), body...)
		}
		n, err := r.Body.Read(body[len(body):cap(body)])
		body = body[:len(body)+n]
		if errors.Is(err, io.EOF) && len(body) <= limit {
			return body, nil
		}
		if err != nil && !errors.Is(err, io.EOF) {
			return nil, task.Refuse(http.StatusBadRequest, "", "the body did not arrive whole")
		}
	}
	return nil, task.Refuse(http.StatusRequestEntityTooLarge, "", fmt.Sprintf("the body is over this route's limit of %d bytes", limit))
}
