package target

import (
	"strings"
	"testing"
)

var normalForms = map[string]string{
	"http://a.example/x?y=1":          "http://a.example/x?y=1",
	"\tHTTPS://A.Example:443/X#top\n": "https://a.example/X",
	"http://a.example":                "http://a.example/",
	"http://a.example?q":              "http://a.example/?q",
	"http://a.example#a/b":            "http://a.example/",
	"http://a.example.:080/":          "http://a.example/",
	"http://a.example:/":              "http://a.example/",
	"http://a.example:08080/":         "http://a.example:8080/",
	"http://a.example//b/../%7e%zz|?": "http://a.example//b/../%7e%zz|?",
	"http://a_b.example/@x":           "http://a_b.example/@x",
	"http://Bücher.example/é?€":       "http://xn--bcher-kva.example/%C3%A9?%E2%82%AC",
	"http://faß.example/":             "http://xn--fa-hia.example/",
	"http://[2001:DB8:0::1]:81/":      "http://[2001:db8::1]:81/",
	"http://[::1]/":                   "http://[::1]/",
}

func TestNormalURL(t *testing.T) {
	for in, want := range normalForms {
		got, parsed, err := NormalURL(in)
		if _, rest, _ := strings.Cut(want, "://"); err != nil || got != want || parsed.String() != rest {
			t.Errorf("NormalURL(%q) = %q, %v, %v; want %q", in, got, parsed, err, want)
		}
		if allocs := testing.AllocsPerRun(10, func() { _, _, _ = NormalURL(want) }); allocs != 0 {
			t.Errorf("NormalURL(%q) allocates %v times", want, allocs)
		}
	}
}

var refusedURLs = map[string]string{
	"":                                           "empty",
	"a.example/x":                                "http://",
	"ftp://a.example/":                           "http://",
	"http:///x":                                  "host is missing",
	"http://u:secret@a.example/":                 "user name",
	"http://a.example/a b":                       "space",
	"http://a.example/a\r\nX:y":                  "0x0d",
	"http://a.example/a\x7f":                     "0x7f",
	"http://a.example/\xff":                      "UTF-8",
	"http://a b/":                                "contains ' '",
	"http://*.example/":                          "contains '*'",
	"http://a..example/":                         "empty label",
	"http://a.example:0/":                        "port",
	"http://a.example:65536/":                    "port",
	"http://a.example:+1/":                       "port",
	"http://[::1/":                               "IPv6",
	"http://[fe80::1%25eth0]/":                   "zone",
	"http://a\uff0fb.example/":                   "host",
	"http://" + strings.Repeat("a", 254):         "253",
	"http://a/" + strings.Repeat("a", MaxLength): "4096",
	"http://a/" + strings.Repeat("é", 1000):      "4096",
}

func TestRefusedURLs(t *testing.T) {
	for in, want := range refusedURLs {
		if _, err := ParseURL(in); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("ParseURL(%.50q) = %v, want an error with %q", in, err, want)
		}
	}
}

func TestPrefix(t *testing.T) {
	p, err := ParsePrefix("https://A.example/img")
	if err != nil {
		t.Fatal(err)
	}
	if m := p.Matcher(); !m("a.example", "/img2?x") || m("a.example", "/im") || m("b.example", "/img") {
		t.Errorf("%v matches wrongly", p)
	}
	if _, err := ParsePrefix("http://a.example/img/*"); err == nil || !strings.Contains(err.Error(), "wildcard") {
		t.Errorf("a final * gave %v", err)
	}
}

func FuzzNormalURL(f *testing.F) {
	for _, seeds := range []map[string]string{normalForms, refusedURLs} {
		for in := range seeds {
			f.Add(in)
		}
	}
	f.Fuzz(func(t *testing.T, in string) {
		normal, parsed, err := NormalURL(in)
		if err != nil {
			return
		}
		if again, same, err := NormalURL(normal); err != nil || again != normal || same != parsed {
			t.Fatalf("%q became %q, and then %q, %v", in, normal, again, err)
		}
		if strings.ContainsFunc(normal, func(r rune) bool { return r <= ' ' || r > '~' || r == '#' }) || len(normal) > MaxLength {
			t.Fatalf("%q cannot go in a request", normal)
		}
		if host, err := ParseHost(parsed.Host); err != nil || host != parsed.Host || parsed.Validate() != nil {
			t.Fatalf("%#v is not valid: %v", parsed, err)
		}
	})
}

func BenchmarkNormalURL(b *testing.B) {
	for b.Loop() {
		if _, _, err := NormalURL("https://static.example.com/assets/images/2024/photo-123456.jpg?width=640"); err != nil {
			b.Fatal(err)
		}
	}
}
