package incident

import (
	"errors"
	"os"
	"sync"
	"syscall"
)

// spareDescriptors allows for the service taking a few of them before we can.
const spareDescriptors = 4

// spare holds descriptors to give up when the process has run out, which is itself an incident to be written.
type spare struct {
	mu     sync.Mutex
	files  []*os.File
	closed bool
}

func (s *spare) open(path string, flag int) (*os.File, error) {
	for {
		f, err := os.OpenFile(path, flag, privateFile)
		if !errors.Is(err, syscall.EMFILE) || !s.release() {
			return f, err
		}
	}
}

func (s *spare) release() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.files) == 0 {
		return false
	}
	s.files[len(s.files)-1].Close()
	s.files = s.files[:len(s.files)-1]
	return true
}

func (s *spare) refill() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for !s.closed && len(s.files) < spareDescriptors {
		f, err := os.Open(os.DevNull)
		if err != nil {
			return
		}
		s.files = append(s.files, f)
	}
}

func (s *spare) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, f := range s.files {
		f.Close()
	}
	s.files, s.closed = nil, true
}
