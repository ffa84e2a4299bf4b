// Package webhook tells a URL of each incident, in JSON or in the shape of a Slack message.
//
//	sink, err := webhook.New(webhook.Config{URL: url, Secret: secret})
//	…
//	rec, err := culprit.Start(culprit.Config{Sinks: []culprit.Sink{sink}})
package webhook

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"strconv"
	"time"

	"github.com/culprit-go/culprit"
	"github.com/culprit-go/culprit/internal/post"
)

const (
	defaultFold = 15 * time.Minute
	timeout     = 15 * time.Second
)

// Config sets up a webhook. Only URL is needed.
type Config struct {
	URL string
	// Secret signs each message. The header Culprit-Signature is then "sha256=" and the hex HMAC-SHA256, under the
	// secret, of the header Culprit-Timestamp (Unix seconds), a full stop, and the body.
	Secret string
	// Slack sends {"text": …}, as the incoming webhooks of Slack and Mattermost expect. A URL at hooks.slack.com
	// implies it.
	Slack bool
	// Header is added to each request.
	Header http.Header
	// Fold is the least time between two messages about the same thing. The default is 15 minutes, and a negative
	// value sends every incident.
	Fold time.Duration
	// Client sends the requests, though never following a redirect. The default uses http.DefaultTransport.
	Client *http.Client
}

type sink struct {
	Config
	endpoint *post.Endpoint
}

// New returns a sink that posts to a webhook. Neither its name nor its errors show the URL's path or query.
func New(c Config) (culprit.Sink, error) {
	endpoint, err := post.New(c.URL, c.Client)
	if err != nil {
		return nil, fmt.Errorf("webhook: %w", err)
	}
	c.Slack = c.Slack || endpoint.URL.Hostname() == "hooks.slack.com"
	c.Header = c.Header.Clone()
	return &sink{c, endpoint}, nil
}

func (s *sink) Name() string { return "webhook " + s.endpoint.Name() }

func (s *sink) FoldWindow() time.Duration { return max(cmp.Or(s.Fold, defaultFold), 0) }

func (s *sink) Send(ctx context.Context, in culprit.Incident) error {
	body, err := json.Marshal(newMessage(in))
	if s.Slack {
		body, err = json.Marshal(newSlackMessage(in))
	}
	if err != nil {
		return err
	}
	header := http.Header{"Content-Type": {"application/json"}}
	maps.Copy(header, s.Header)
	if s.Secret != "" {
		now := strconv.FormatInt(time.Now().Unix(), 10)
		mac := hmac.New(sha256.New, []byte(s.Secret))
		mac.Write(append([]byte(now+"."), body...))
		header.Set("Culprit-Timestamp", now)
		header.Set("Culprit-Signature", fmt.Sprintf("sha256=%x", mac.Sum(nil)))
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	_, err = s.endpoint.Send(ctx, nil, header, body)
	return err
}
