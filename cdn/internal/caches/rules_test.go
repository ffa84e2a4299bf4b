package caches

import (
	"regexp"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/culprit-go/culprit/cdn/internal/target"
)

// A model of regex_revalidate: a rule fires when its expiry changes, and stays until it expires.
func TestRulesHideEveryPurgedURLForItsLife(t *testing.T) {
	const life = time.Hour
	hosts := rapid.SampledFrom([]string{"a.example", "a.example.org", "b.example"})
	paths := rapid.StringMatching(`(/[ab.]{1,2}){1,3}`)
	rapid.Check(t, func(t *rapid.T) {
		limit := rapid.IntRange(1, 6).Draw(t, "limit")
		now := int64(1_800_000_000)
		rules, fired := ruleSet{}, map[string]int{}
		type purge struct {
			url   string
			step  int
			until int64
		}
		var purges []purge
		for step := range rapid.IntRange(1, 15).Draw(t, "steps") {
			now += rapid.SampledFrom([]int64{0, 1, 9, 11, 2000}).Draw(t, "pause")
			var wishes []wish
			for range rapid.IntRange(1, 4).Draw(t, "batch") {
				host, path := hosts.Draw(t, "host"), paths.Draw(t, "path")
				what, mapped := target.Target{Kind: target.Prefix, Host: host, Path: path}, host+path
				if rapid.Bool().Draw(t, "regex") {
					what.Kind, what.Path, mapped = target.Regex, "^"+regexp.QuoteMeta(path), host+"/"
				}
				regex, err := ruleFor(what, mapped)
				if err != nil {
					t.Fatal(err)
				}
				wishes = append(wishes, wish{regex, life})
				purges = append(purges, purge{"http://" + host + path + "x", step, now + int64(life/time.Second)})
			}
			next, lasting := rules.grant(wishes, now, limit), 0
			for regex, expiry := range next {
				if expiry != rules[regex] {
					fired[regex] = step
				}
				if expiry > now+retireAfter {
					lasting++
				}
			}
			for regex, expiry := range rules {
				if _, listed := next[regex]; !listed && expiry > now {
					t.Fatalf("%s left the file while Traffic Server still holds it", regex)
				}
			}
			if rules = next; lasting > limit {
				t.Fatalf("%d lasting rules, with a limit of %d", lasting, limit)
			}
			for _, p := range purges {
				hidden := p.until < now
				for regex, expiry := range rules {
					// Go has no look-ahead, and these expressions all start with a slash anyway.
					hidden = hidden || fired[regex] >= p.step && expiry >= p.until &&
						regexp.MustCompile(strings.Replace(regex, "(?=/)", "", 1)).MatchString(p.url)
				}
				if !hidden {
					t.Fatalf("no rule of %v hides %+v", rules, p)
				}
			}
		}
	})
}

func TestRulesMergeNarrowly(t *testing.T) {
	var wishes []wish
	for _, rest := range []string{"a/img/1/", "a/img/2/", "a/css/", "b/img/"} {
		wishes = append(wishes, wish{anyScheme + rest, time.Hour})
	}
	got := ruleSet{}.grant(wishes, 1000, 3)
	if len(got) != 3 || got[anyScheme+"a/img/"] == 0 || got[anyScheme+"a/css/"] == 0 || got[anyScheme+"b/img/"] == 0 {
		t.Errorf("got %v", got)
	}
}
