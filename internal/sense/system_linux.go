package sense

import (
	"bytes"

	"golang.org/x/sys/unix"
)

// system reads what only Linux offers.
type system struct {
	fds, io int
	buf     [256]byte
}

func (s *system) open() {
	s.fds, _ = unix.Open("/proc/self/fd", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	s.io, _ = unix.Open("/proc/self/io", unix.O_RDONLY|unix.O_CLOEXEC, 0)
}

func (s *system) close() {
	unix.Close(s.fds)
	unix.Close(s.io)
	s.fds, s.io = -1, -1
}

// descriptors relies on Linux 6.2, where the directory's size is the count. Before that, the slow tier counts.
func (s *system) descriptors() float64 {
	var stat unix.Stat_t
	if unix.Fstat(s.fds, &stat) != nil || stat.Size == 0 {
		return Missing
	}
	return float64(stat.Size)
}

func (s *system) syscalls() float64 {
	n, err := unix.Pread(s.io, s.buf[:], 0)
	if err != nil {
		return Missing
	}
	total := 0.0
	for line := range bytes.Lines(s.buf[:n]) {
		if !bytes.HasPrefix(line, []byte("sysc")) {
			continue
		}
		count := 0.0
		for _, c := range line {
			if '0' <= c && c <= '9' {
				count = count*10 + float64(c-'0')
			}
		}
		total += count
	}
	return total
}
