package evidence

import (
	"io"
	"time"

	"github.com/culprit-go/culprit/internal/evidence/lines"
)

// maxSources bounds the processes that are told apart in one log. The lines of any more are read as of one.
const maxSources = 1024

const takenMark = "# culprit: taken "

// TakenLine returns a comment that dates the text profile or dump at whose end it stands. Those forms have no time of
// their own, and a file's is lost when it is copied.
func TakenLine(t time.Time) string { return takenMark + t.UTC().Format(time.RFC3339Nano) + "\n" }

// lineReader reads one text format. It is shown every line that no reader before it has claimed.
type lineReader interface {
	read(l *lines.Line) (claimed bool)
	close()
}

func newLineReaders(out *batch) []lineReader {
	profile := &textProfileReader{out: out}
	return []lineReader{
		&tracebackReader{out: out},
		profile,
		&memStatsReader{out: out, profile: profile},
		&gcReader{out: out},
	}
}

// readText finds all the evidence in a text, in one pass. Each process that shares the text has readers of its own.
func readText(r io.Reader, out *batch) error {
	var (
		all      [][]lineReader
		bySource = map[string][]lineReader{}
		source   []byte
		readers  []lineReader
	)
	err := lines.Scan(r, func(l *lines.Line) {
		if readers == nil || string(l.Source) != string(source) {
			source = append(source[:0], l.Source...)
			if readers = bySource[string(source)]; readers == nil && len(all) < maxSources {
				readers = newLineReaders(out)
				all, bySource[string(source)] = append(all, readers), readers
			} else if readers == nil {
				readers = all[len(all)-1]
			}
		}
		if hasPrefix(l.Text, takenMark) {
			out.taken, _ = time.Parse(time.RFC3339Nano, string(l.Text[len(takenMark):]))
			return
		}
		for _, reader := range readers {
			if reader.read(l) {
				return
			}
		}
	})
	for _, readers := range all {
		for _, reader := range readers {
			reader.close()
		}
	}
	return err
}
