package webhook

import (
	"fmt"
	"path"
	"strings"
	"time"

	"github.com/culprit-go/culprit"
)

type message struct {
	Schema  int       `json:"schema"`
	ID      string    `json:"id"`
	Time    time.Time `json:"time"`
	Program string    `json:"program"`
	Host    string    `json:"host,omitempty"`
	Version string    `json:"version,omitempty"`
	Signal  string    `json:"signal"`
	Trigger string    `json:"trigger"`
	Dir     string    `json:"dir"`
	Repeats int       `json:"repeats,omitempty"`
	Verdict *verdict  `json:"verdict,omitempty"`
}

type verdict struct {
	Title    string `json:"title"`
	Severity string `json:"severity,omitempty"`
	Rule     string `json:"rule,omitempty"`
	Culprit  frame  `json:"culprit,omitzero"`
	Advice   string `json:"advice,omitempty"`
}

type frame struct {
	Function string `json:"function"`
	File     string `json:"file,omitempty"`
	Line     int    `json:"line,omitempty"`
}

func newMessage(in culprit.Incident) message {
	m := message{1, in.ID, in.Time, in.Program, in.Host, in.Version, in.Signal, in.Trigger, in.Dir, in.Repeats, nil}
	if v := in.Verdict; v != nil {
		m.Verdict = &verdict{v.Title, v.Severity, v.Rule, frame{v.Function, v.File, v.Line}, v.Advice}
	}
	return m
}

// slackMessage has its markup off, since names such as (*T).f are full of it.
type slackMessage struct {
	Text     string `json:"text"`
	Markdown bool   `json:"mrkdwn"`
}

// slackText keeps text from an incident from becoming a link or a mention, in Slack's syntax or in Mattermost's.
var slackText = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;", "@", "@\u200b")

func newSlackMessage(in culprit.Incident) slackMessage {
	who := strings.TrimSpace(in.Program + " " + in.Version)
	if in.Host != "" {
		who += " on " + in.Host
	}
	lines := []string{who + ": " + in.Trigger}
	if v := in.Verdict; v != nil {
		lines = append(lines, v.Title)
		if v.Function != "" {
			lines = append(lines, fmt.Sprintf("At %s, %s:%d", v.Function, path.Base(v.File), v.Line))
		}
		if v.Advice != "" {
			lines = append(lines, "Fix: "+v.Advice)
		}
	}
	if in.Repeats > 0 {
		lines = append(lines, fmt.Sprintf("This stands for %d incidents of the same kind.", in.Repeats+1))
	}
	lines = append(lines, "culprit explain "+in.Dir)
	return slackMessage{Text: slackText.Replace(strings.Join(lines, "\n"))}
}
