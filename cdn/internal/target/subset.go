package target

import (
	"errors"
	"fmt"
	"regexp/syntax"
	"strings"
	"unicode"
	"unicode/utf8"
)

// item is one step of an expression in the accepted subset: the end of the path, a choice, or a run of bytes.
type item struct {
	end      bool
	choice   [][]item
	set      byteSet
	min, max int
}

const unbounded = -1

// skips says whether it is .*
func (it item) skips() bool { return it.set == anyByte && it.min == 0 && it.max == unbounded }

// byteSet has a bit for each printable ASCII byte. Bit 0 stands for all the bytes beyond ASCII.
type byteSet [2]uint64

var anyByte = setOf(0, unicode.MaxRune)

// setOf takes pairs of first and last rune.
func setOf(ranges ...rune) (s byteSet) {
	for i := 0; i < len(ranges); i += 2 {
		for c := max(ranges[i], '!'); c <= min(ranges[i+1], '~'); c++ {
			s[c/64] |= 1 << (c % 64)
		}
		if ranges[i+1] == unicode.MaxRune {
			s[0] |= 1
		}
	}
	return s
}

func (s byteSet) has(c byte) bool         { return s[c/64]&(1<<(c%64)) != 0 }
func (s byteSet) union(o byteSet) byteSet { return byteSet{s[0] | o[0], s[1] | o[1]} }
func (s byteSet) meets(o byteSet) bool    { return s[0]&o[0] != 0 || s[1]&o[1] != 0 }

var errNoSuchByte = errors.New("the regex asks for a character that a URL holds only percent-encoded")

// flatten converts a sequence, or says what in it is outside the subset.
func flatten(subs ...*syntax.Regexp) ([]item, error) {
	var items []item
	for _, re := range subs {
		more, err := convert(re)
		if err != nil {
			return nil, err
		}
		items = append(items, more...)
	}
	return items, nil
}

func convert(re *syntax.Regexp) ([]item, error) {
	switch re.Op {
	case syntax.OpEmptyMatch:
		return nil, nil
	case syntax.OpConcat, syntax.OpCapture:
		return flatten(re.Sub...)
	case syntax.OpEndText:
		return []item{{end: true}}, nil
	case syntax.OpAnyChar, syntax.OpAnyCharNotNL:
		return []item{{set: anyByte, min: 1, max: 1}}, nil
	case syntax.OpCharClass, syntax.OpNoMatch:
		if set := setOf(re.Rune...); set.meets(setOf('!', '~')) {
			return []item{{set: set, min: 1, max: 1}}, nil
		}
		return nil, errNoSuchByte
	case syntax.OpLiteral:
		return literal(re)
	case syntax.OpAlternate:
		var it item
		for _, sub := range re.Sub {
			branch, err := convert(sub)
			if err != nil {
				return nil, err
			}
			it.choice = append(it.choice, branch)
		}
		return []item{it}, nil
	case syntax.OpStar:
		return repeat(re, 0, unbounded)
	case syntax.OpPlus:
		return repeat(re, 1, unbounded)
	case syntax.OpQuest:
		return repeat(re, 0, 1)
	case syntax.OpRepeat:
		return repeat(re, re.Min, re.Max)
	case syntax.OpBeginText:
		return nil, errors.New("the regex may have ^ only at its start, or at the start of an outermost alternative")
	default:
		return nil, fmt.Errorf("the regex uses %s, which is not supported", re)
	}
}

func literal(re *syntax.Regexp) ([]item, error) {
	items := make([]item, len(re.Rune))
	for i, r := range re.Rune {
		if r < '!' || r > '~' {
			return nil, errNoSuchByte
		}
		items[i] = item{set: setOf(r, r), min: 1, max: 1}
		if re.Flags&syntax.FoldCase != 0 {
			lower, upper := unicode.ToLower(r), unicode.ToUpper(r)
			items[i].set = setOf(lower, lower, upper, upper)
		}
	}
	return items, nil
}

// repeat allows only a single character to repeat, which rules out exponential backtracking.
func repeat(re *syntax.Regexp, least, most int) ([]item, error) {
	body, err := convert(re.Sub[0])
	switch {
	case err != nil:
		return nil, err
	case len(body) == 1 && body[0].min == 1 && body[0].max == 1:
		return []item{{set: body[0].set, min: least, max: most}}, nil
	case least == 0 && most == 1:
		return []item{{choice: [][]item{body, nil}}}, nil
	}
	return nil, fmt.Errorf("the regex repeats a group in %s, which can stall a cache; repeat one character or class", re)
}

func render(b *strings.Builder, items []item) {
	for _, it := range items {
		switch {
		case it.end:
			b.WriteByte('$')
		case it.choice != nil:
			b.WriteString("(?:")
			for i, branch := range it.choice {
				if i > 0 {
					b.WriteByte('|')
				}
				render(b, branch)
			}
			b.WriteByte(')')
		default:
			writeSet(b, it.set)
			writeCount(b, it.min, it.max)
		}
	}
}

func writeCount(b *strings.Builder, least, most int) {
	switch {
	case least == 1 && most == 1:
	case least == 0 && most == unbounded:
		b.WriteByte('*')
	case least == 1 && most == unbounded:
		b.WriteByte('+')
	case most == unbounded:
		fmt.Fprintf(b, "{%d,}", least)
	default:
		fmt.Fprintf(b, "{%d,%d}", least, most)
	}
}

func writeSet(b *strings.Builder, s byteSet) {
	if s == anyByte {
		b.WriteByte('.')
		return
	}
	negated := s.has(0)
	var members []byte
	for c := byte('!'); c <= '~'; c++ {
		if s.has(c) != negated {
			members = append(members, c)
		}
	}
	if len(members) == 1 && !negated {
		writeByte(b, members[0])
		return
	}
	b.WriteByte('[')
	if negated {
		b.WriteByte('^')
	}
	for len(members) > 0 {
		n := 1
		for n < len(members) && members[n] == members[n-1]+1 {
			n++
		}
		writeByte(b, members[0])
		if n > 1 {
			b.WriteByte('-')
			writeByte(b, members[n-1])
		}
		members = members[n:]
	}
	b.WriteByte(']')
}

// writeByte writes c so that it means itself, inside a class or out, and nothing to VCL, a ban or a config file.
func writeByte(b *strings.Builder, c byte) {
	switch {
	case c < utf8.RuneSelf && (unicode.IsLetter(rune(c)) || unicode.IsDigit(rune(c))), c == '/', c == '_':
		b.WriteByte(c)
	case c == '.', c == '-', c == '?':
		b.WriteByte('\\')
		b.WriteByte(c)
	default:
		fmt.Fprintf(b, `\x%02x`, c)
	}
}
