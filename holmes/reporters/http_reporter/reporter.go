// Package http_reporter uploads holmes's dumps as multipart forms, as mosn.io/holmes/reporters/http_reporter does.
package http_reporter

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"time"

	"github.com/culprit-go/culprit/holmes"
	"github.com/culprit-go/culprit/internal/post"
)

// timeout keeps a server that never answers from blocking every later report.
const timeout = time.Minute

// HttpReporter posts the fields profile, token, profile_type, event_id and comment.
type HttpReporter struct{ token, url string }

// Response is the server's answer. A Code of 1 means success.
type Response struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
}

// NewReporter returns a reporter that posts to url.
func NewReporter(token string, url string) holmes.ProfileReporter { return &HttpReporter{token, url} }

// Report uploads the dump's file.
func (r *HttpReporter) Report(pType string, filename string, reason holmes.ReasonType, eventID string, _ time.Time, _ []byte, _ holmes.Scene) error {
	endpoint, err := post.New(r.url, nil)
	if err != nil {
		return err
	}
	profile, err := os.ReadFile(filename)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	reply, err := endpoint.SendForm(ctx, nil, nil,
		post.Part{Field: "profile", FileName: "go-pprof-profile", Data: profile},
		post.Part{Field: "token", Data: []byte(r.token)},
		post.Part{Field: "profile_type", Data: []byte(pType)},
		post.Part{Field: "event_id", Data: []byte(eventID)},
		post.Part{Field: "comment", Data: []byte(reason.String())})
	// The body decides, whatever the status.
	var answer Response
	if bad := json.Unmarshal(reply, &answer); bad != nil {
		return cmp.Or(err, fmt.Errorf("the answer is not JSON: %w", bad))
	}
	if answer.Code != 1 {
		return fmt.Errorf("the server answered with code %d: %s", answer.Code, answer.Message)
	}
	return nil
}
