package limits

import (
	"bytes"
	"math"
	"os"
	"path/filepath"
)

var pageSize = int64(os.Getpagesize())

// file is a kernel file that is kept open. One that is missing reads as empty.
type file struct {
	path string
	f    *os.File
}

func (f *file) open(elems ...string) {
	f.close()
	f.path = filepath.Join(elems...)
	f.retry()
}

func (f *file) retry() {
	if f.f == nil && f.path != "" {
		f.f, _ = os.Open(f.path)
	}
}

func (f *file) close() {
	if f.f != nil {
		f.f.Close()
	}
	*f = file{}
}

func (f *file) read(buf []byte) []byte {
	if f.f == nil {
		return nil
	}
	n, _ := f.f.ReadAt(buf, 0)
	return buf[:n]
}

// number reads the digits after any blanks. "max" and "-1", the kernel's words for no limit, give zero.
func number(text []byte) (n int64, rest []byte) {
	text = bytes.TrimLeft(text, " \t")
	for len(text) > 0 && '0' <= text[0] && text[0] <= '9' {
		if n > (math.MaxInt64-9)/10 {
			n = math.MaxInt64
		} else {
			n = n*10 + int64(text[0]-'0')
		}
		text = text[1:]
	}
	return n, text
}

// field returns the number on the line whose first word is key.
func field(text []byte, key string) int64 {
	for line := range bytes.Lines(text) {
		if len(line) > len(key) && line[len(key)] == ' ' && string(line[:len(key)]) == key {
			n, _ := number(line[len(key):])
			return n
		}
	}
	return 0
}
