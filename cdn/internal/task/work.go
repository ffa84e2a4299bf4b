package task

import (
	"iter"

	"github.com/culprit-go/culprit/cdn/internal/target"
)

// Work is a list of items to purge or prefetch.
type Work struct {
	URLs     []string  `json:"urls,omitempty"`
	Prefixes []string  `json:"prefixes,omitempty"`
	Patterns []Pattern `json:"patterns,omitempty"`
}

// Pattern is a regular expression that is searched in the path and query of one host's objects.
type Pattern struct {
	Host  string `json:"host"`
	Regex string `json:"regex"`
}

// Item is one URL, prefix or pattern of a Work.
type Item struct {
	Kind target.Kind
	// Text is the URL, the prefix or the expression. Only a pattern has a Host.
	Text, Host string
}

// Target parses the item.
func (i Item) Target() (target.Target, error) {
	switch i.Kind {
	case target.Prefix:
		return target.ParsePrefix(i.Text)
	case target.Regex:
		return target.ParsePattern(i.Host, i.Text)
	default:
		return target.ParseURL(i.Text)
	}
}

// Len is the number of items.
func (w Work) Len() int { return len(w.URLs) + len(w.Prefixes) + len(w.Patterns) }

// Size is about the bytes that the work takes, in memory or as JSON.
func (w Work) Size() (bytes int) {
	const overhead = 24
	for item := range w.Items() {
		bytes += len(item.Text) + len(item.Host) + overhead
	}
	return bytes
}

// Items yields the URLs, then the prefixes, then the patterns.
func (w Work) Items() iter.Seq[Item] {
	return func(yield func(Item) bool) {
		for _, u := range w.URLs {
			if !yield(Item{Kind: target.URL, Text: u}) {
				return
			}
		}
		for _, p := range w.Prefixes {
			if !yield(Item{Kind: target.Prefix, Text: p}) {
				return
			}
		}
		for _, p := range w.Patterns {
			if !yield(Item{Kind: target.Regex, Text: p.Regex, Host: p.Host}) {
				return
			}
		}
	}
}

// Add appends an item.
func (w *Work) Add(item Item) {
	switch item.Kind {
	case target.Prefix:
		w.Prefixes = append(w.Prefixes, item.Text)
	case target.Regex:
		w.Patterns = append(w.Patterns, Pattern{Host: item.Host, Regex: item.Text})
	default:
		w.URLs = append(w.URLs, item.Text)
	}
}

// Union returns the items of w and other, each once. It changes neither.
func (w Work) Union(other Work) (all Work) {
	seen := make(map[Item]bool, w.Len())
	for _, part := range []Work{w, other} {
		for item := range part.Items() {
			if !seen[item] {
				seen[item] = true
				all.Add(item)
			}
		}
	}
	return all
}
