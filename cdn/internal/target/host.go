package target

import (
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/idna"
)

// maxName is the longest name that DNS can hold.
const maxName = 253

// browserNames maps names as browsers do, which unlike DNS registries allow underscores and any hyphens.
var browserNames = idna.New(idna.MapForLookup(), idna.BidiRule(), idna.StrictDomainName(false), idna.CheckHyphens(false))

// ParseHost reads a name or an IP address with an optional port. The result is in lower case and punycode, without a
// final dot. Ports 80 and 443 are both dropped, since the scheme is ignored.
func ParseHost(s string) (string, error) {
	return normalHost(strings.TrimSpace(s))
}

func normalHost(s string) (string, error) {
	if len(s) > 4*maxName {
		return "", fmt.Errorf("the host is longer than %d bytes", maxName)
	}
	if strings.IndexByte(s, '@') >= 0 {
		return "", errors.New("the host has a user name or password before it; leave that out")
	}
	if strings.IndexByte(s, '/') >= 0 {
		return "", fmt.Errorf("the host %q must have no scheme or path", s)
	}
	rawName, rawPort := s, ""
	if i := strings.LastIndexByte(s, ':'); i > strings.LastIndexByte(s, ']') {
		rawName, rawPort = s[:i], s[i:]
	}
	name, err := normalName(rawName)
	if err != nil {
		return "", err
	}
	port, err := normalPort(rawPort)
	if err != nil {
		return "", err
	}
	if name == rawName && port == rawPort {
		return s, nil
	}
	return name + port, nil
}

// normalPort takes and returns a port with its colon.
func normalPort(s string) (string, error) {
	if len(s) <= 1 {
		return "", nil
	}
	n, err := strconv.ParseUint(s[1:], 10, 16)
	switch {
	case err != nil || n == 0:
		return "", fmt.Errorf("the port %q is not a number from 1 to 65535", s[1:])
	case n == 80 || n == 443:
		return "", nil
	case s[1] == '0':
		return ":" + strconv.FormatUint(n, 10), nil
	}
	return s, nil
}

func normalName(s string) (string, error) {
	if strings.HasPrefix(s, "[") {
		return normalIPv6(s)
	}
	if strings.ContainsFunc(s, func(r rune) bool { return r >= utf8.RuneSelf }) {
		ascii, err := browserNames.ToASCII(s)
		if err != nil || !utf8.ValidString(s) {
			return "", fmt.Errorf("the host %q is not a valid international name", s)
		}
		s = ascii
	}
	s = strings.ToLower(strings.TrimSuffix(s, "."))
	if s == "" {
		return "", errors.New("the host is missing")
	}
	if len(s) > maxName {
		return "", fmt.Errorf("the host is longer than %d bytes", maxName)
	}
	for i := range len(s) {
		switch c := s[i]; {
		case c >= 'a' && c <= 'z', c >= '0' && c <= '9', c == '-', c == '_':
		case c != '.':
			return "", fmt.Errorf("the host %q contains %q", s, c)
		case i == 0 || i == len(s)-1 || s[i-1] == '.':
			return "", fmt.Errorf("the host %q has an empty label", s)
		}
	}
	return s, nil
}

func normalIPv6(s string) (string, error) {
	inner, closed := strings.CutSuffix(s[1:], "]")
	addr, err := netip.ParseAddr(inner)
	if !closed || err != nil || !addr.Is6() || addr.Zone() != "" {
		return "", fmt.Errorf("the host %q is not an IPv6 address in brackets, without a zone", s)
	}
	var buf [48]byte
	if short := addr.AppendTo(buf[:0]); string(short) != inner {
		return "[" + string(short) + "]", nil
	}
	return s, nil
}
