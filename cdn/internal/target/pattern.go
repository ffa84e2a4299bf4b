package target

import (
	"errors"
	"fmt"
	"regexp/syntax"
	"strings"
)

const (
	// MaxPattern bounds a regular expression as the user writes it.
	MaxPattern = 512
	// MaxExpression bounds the result of Expression, so that it fits a Traffic Server rule (2 KiB) beside a host.
	MaxExpression = 1500
)

// ParsePattern reads a regular expression, to be searched for in the path and query of one host's objects.
// The syntax is Go's, less what PCRE reads otherwise or could take very long to match.
func ParsePattern(host, regex string) (Target, error) {
	host, err := ParseHost(host)
	if err != nil {
		return Target{}, err
	}
	if _, err := translate(regex); err != nil {
		return Target{}, err
	}
	return Target{Kind: Regex, Host: host, Path: regex}, nil
}

// Expression renders t's Path for PCRE, to be matched from the first byte of a path; the caller anchors it. It is built
// afresh from the parsed form, and has no space, quote, ampersand or control byte.
//
// It may match more than Matcher, never less: a prefix too long for MaxExpression is cut short, and a costly regular
// expression takes any path that is too long to search safely.
func (t Target) Expression() (string, error) {
	if t.Kind == Regex {
		return translate(t.Path)
	}
	var b strings.Builder
	for i := range len(t.Path) {
		if b.Len()+len(`\xff$`) > MaxExpression {
			return b.String(), nil
		}
		writeByte(&b, t.Path[i])
	}
	if t.Kind == URL {
		b.WriteByte('$')
	}
	return b.String(), nil
}

func translate(regex string) (string, error) {
	tree, err := parse(regex)
	if err != nil {
		return "", err
	}
	var (
		parts []string
		total cost
	)
	for _, branch := range branches(tree) {
		items, err := anchored(branch)
		if err != nil {
			return "", err
		}
		total.sequence(items, reach{ways: 1}, anyByte)
		var b strings.Builder
		render(&b, items)
		parts = append(parts, b.String())
	}
	total.choices += len(parts)
	safe, err := total.safeLength()
	if err != nil {
		return "", err
	}
	if safe < longestPath {
		parts = append([]string{fmt.Sprintf(".{%d}", safe)}, parts...)
	}
	out := "(?:" + strings.Join(parts, "|") + ")"
	if len(out) > MaxExpression {
		return "", fmt.Errorf("the regex takes %d bytes as the caches get it; the limit is %d", len(out), MaxExpression)
	}
	return out, nil
}

func parse(regex string) (*syntax.Regexp, error) {
	if regex == "" {
		return nil, errors.New("the regex is empty; to purge a whole host, use the prefix /")
	}
	if len(regex) > MaxPattern {
		return nil, fmt.Errorf("the regex has %d bytes; the limit is %d", len(regex), MaxPattern)
	}
	for i := range len(regex) {
		if c := regex[i]; c <= ' ' || c >= 0x7f {
			return nil, fmt.Errorf("the regex contains the byte 0x%02x, which a URL holds only percent-encoded", c)
		}
	}
	if s := strings.ToLower(regex); strings.HasPrefix(s, "^http") || strings.HasPrefix(s, "http://") ||
		strings.HasPrefix(s, "https://") || strings.HasPrefix(s, "https?://") {
		return nil, errors.New("the regex is searched in the path and query alone; leave out the scheme and host")
	}
	tree, err := syntax.Parse(regex, syntax.Perl)
	if err != nil {
		return nil, fmt.Errorf("the regex is not in Go's syntax: %w", err)
	}
	return tree, nil
}

func branches(re *syntax.Regexp) []*syntax.Regexp {
	if re = ungroup(re); re.Op == syntax.OpAlternate {
		return re.Sub
	}
	return []*syntax.Regexp{re}
}

func ungroup(re *syntax.Regexp) *syntax.Regexp {
	for re.Op == syntax.OpCapture {
		re = re.Sub[0]
	}
	return re
}

// anchored turns a search for re into a match from the first byte.
func anchored(re *syntax.Regexp) ([]item, error) {
	subs := []*syntax.Regexp{ungroup(re)}
	if subs[0].Op == syntax.OpConcat {
		subs = subs[0].Sub
	}
	floating := subs[0].Op != syntax.OpBeginText
	if !floating {
		subs = subs[1:]
	}
	items, err := flatten(subs...)
	if err != nil {
		return nil, err
	}
	// A search ignores what comes before and after, so .* at either end only adds work.
	if n := len(items); n >= 2 && items[n-1].end && items[n-2].skips() {
		items = items[:n-1]
	}
	for len(items) > 0 && items[len(items)-1].skips() {
		items = items[:len(items)-1]
	}
	for len(items) > 0 && items[0].skips() {
		items, floating = items[1:], true
	}
	if floating && len(items) > 0 {
		items = append([]item{{set: anyByte, max: unbounded}}, items...)
	}
	return items, nil
}
