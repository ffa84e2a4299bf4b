package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"unicode"
	"unicode/utf16"
)

// printer writes results to out and notes to notes. Nothing that it writes can steer a terminal, whoever chose the text.
type printer struct {
	out, notes io.Writer
	json       bool
}

func (p printer) note(format string, args ...any) {
	fmt.Fprintln(p.notes, printable(fmt.Sprintf(format, args...)))
}

// show writes a result as JSON, or as the text that write makes.
func (p printer) show(result any, write func(*textTable)) error {
	var buffer bytes.Buffer
	if p.json {
		encoder := json.NewEncoder(&buffer)
		encoder.SetEscapeHTML(false)
		encoder.SetIndent("", "  ")
		if err := encoder.Encode(result); err != nil {
			return err
		}
		_, err := io.WriteString(p.out, escapeUnprintable(buffer.String()))
		return err
	}
	table := textTable{tabwriter.NewWriter(&buffer, 0, 0, 2, ' ', 0)}
	write(&table)
	if err := table.columns.Flush(); err != nil {
		return err
	}
	var text strings.Builder
	for line := range strings.Lines(buffer.String()) {
		text.WriteString(strings.TrimRight(line, " \n") + "\n")
	}
	_, err := io.WriteString(p.out, text.String())
	return err
}

// textTable aligns rows. An empty row starts a new table.
type textTable struct{ columns *tabwriter.Writer }

func (t *textTable) row(cells ...string) {
	for i, cell := range cells {
		cells[i] = printable(cell)
	}
	fmt.Fprintln(t.columns, strings.Join(cells, "\t"))
}

func printable(s string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case unicode.IsSpace(r):
			return ' '
		case !unicode.IsPrint(r):
			return unicode.ReplacementChar
		}
		return r
	}, s)
}

// escapeUnprintable escapes what JSON allows in a string and a terminal acts on: DEL, C1 controls and direction marks.
func escapeUnprintable(document string) string {
	var out strings.Builder
	for _, r := range document {
		if r == '\n' || unicode.IsPrint(r) {
			out.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&out, `\u%04x`, unit)
		}
	}
	return out.String()
}
