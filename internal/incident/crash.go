package incident

import (
	"bytes"
	"strings"
)

// fatalErrors tell a fatal error by the runtime function that raised it.
var fatalErrors = []struct{ function, message string }{
	{"internal/runtime/maps.fatal", "concurrent map access"},
	{"runtime.newstack", "stack overflow"},
	{"runtime.checkmcount", "thread exhaustion"},
	{"runtime.newosproc", "thread exhaustion"},
	{"runtime.sysMap", "out of memory"},
	{"runtime.(*mcache).allocLarge", "out of memory"},
	{"runtime.(*mcache).refill", "out of memory"},
	{"internal/sync.fatal", "sync: unlock of unlocked mutex"},
	{"sync.fatal", "sync: unlock of unlocked RWMutex"},
}

// crashMessage returns the first line of a crash, and whether the crash output lacks it. The runtime prints the
// message of a fatal error to standard error only, so that is worked out from the first stack.
func crashMessage(crash []byte) (line string, missing bool) {
	first, _, _ := bytes.Cut(bytes.TrimSpace(crash), []byte("\n\n"))
	text := string(first)
	line, _, _ = strings.Cut(text, "\n")
	if !strings.HasPrefix(line, "goroutine ") && !strings.HasPrefix(line, "runtime stack:") {
		return strings.ToValidUTF8(line[:min(len(line), 200)], ""), false
	}
	for _, known := range fatalErrors {
		if strings.Contains(text, "\n"+known.function) {
			return "fatal error: " + known.message, true
		}
	}
	return "fatal error: the message is on the process's standard error", true
}

// MissingMessage returns the line to put before crash output that lacks its message, or "".
func MissingMessage(crash []byte) string {
	if line, missing := crashMessage(crash); missing {
		return line + "\n"
	}
	return ""
}
