package caches

import (
	"bytes"
	"encoding/binary"
	"errors"
	"path/filepath"
	"syscall"
)

// watcher reads inotify directly. A library would hand events over on a goroutine, and a purge could then not know
// that it has seen all those that came before it.
type watcher struct {
	fd   int // -1 once closed
	dirs map[int32]string
	buf  []byte
}

const (
	goneEvents = syscall.IN_DELETE | syscall.IN_MOVED_FROM
	// lostEvents mean that the queue or a watched directory is no longer whole.
	lostEvents = syscall.IN_Q_OVERFLOW | syscall.IN_IGNORED | syscall.IN_UNMOUNT
)

func newWatcher() (*watcher, error) {
	fd, err := syscall.InotifyInit1(syscall.IN_NONBLOCK | syscall.IN_CLOEXEC)
	if err != nil {
		return nil, err
	}
	return &watcher{fd: fd, dirs: map[int32]string{}, buf: make([]byte, 64<<10)}, nil
}

// add watches a directory. nginx writes a file under another name and then renames it, so writes need no watching.
func (w *watcher) add(root, dir string) error {
	const events = goneEvents | syscall.IN_MOVED_TO | syscall.IN_CREATE | syscall.IN_ONLYDIR
	id, err := syscall.InotifyAddWatch(w.fd, filepath.Join(root, dir), events)
	if err == nil {
		w.dirs[int32(id)] = dir
	}
	return err
}

// drain applies at least the events that were queued before the call.
func (w *watcher) drain(apply func(fileEvent) error) error {
	const largestEvent = syscall.SizeofInotifyEvent + syscall.NAME_MAX + 1
	for {
		n, err := syscall.Read(w.fd, w.buf)
		switch {
		case errors.Is(err, syscall.EAGAIN):
			return nil
		case errors.Is(err, syscall.EINTR):
			continue
		case err != nil:
			return errEventsLost
		}
		// A read with room to spare has emptied the queue. Reading on until EAGAIN might never end under load.
		if err := w.decode(w.buf[:n], apply); err != nil || n+largestEvent <= len(w.buf) {
			return err
		}
	}
}

func (w *watcher) decode(b []byte, apply func(fileEvent) error) error {
	for len(b) > 0 {
		id, mask := int32(binary.NativeEndian.Uint32(b)), binary.NativeEndian.Uint32(b[4:])
		end := syscall.SizeofInotifyEvent + int(binary.NativeEndian.Uint32(b[12:]))
		name := string(bytes.TrimRight(b[syscall.SizeofInotifyEvent:end], "\x00"))
		b = b[end:]
		if mask&lostEvents != 0 {
			return errEventsLost
		}
		e := fileEvent{name: filepath.Join(w.dirs[id], name), dir: mask&syscall.IN_ISDIR != 0, gone: mask&goneEvents != 0}
		if e.dir && !isLevel(name) {
			continue
		}
		if err := apply(e); err != nil {
			return err
		}
	}
	return nil
}

func (w *watcher) close() {
	syscall.Close(w.fd)
	w.fd = -1
}
