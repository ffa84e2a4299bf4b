package incident

import (
	"errors"
	"os"
	"syscall"
)

// TryLock takes a lock that processes share, on the file at path, which it creates. busy says that another process has
// it. Where the file cannot be made or the file system has no locks, the caller goes on without one.
func TryLock(path string) (unlock func(), busy bool) {
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, privateFile)
	if err != nil {
		return func() {}, false
	}
	const windowsLockViolation = syscall.Errno(33)
	if err := lock(f); errors.Is(err, syscall.EWOULDBLOCK) || !renameWhileLocked && errors.Is(err, windowsLockViolation) {
		f.Close()
		return nil, true
	}
	return func() { f.Close() }, false
}
