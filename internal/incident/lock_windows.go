package incident

import (
	"os"

	"golang.org/x/sys/windows"
)

func lock(f *os.File) error { return lockFileEx(f, windows.LOCKFILE_EXCLUSIVE_LOCK) }

func share(f *os.File) error { return lockFileEx(f, 0) }

func lockFileEx(f *os.File, flags uint32) error {
	return windows.LockFileEx(windows.Handle(f.Fd()), flags|windows.LOCKFILE_FAIL_IMMEDIATELY, 0, 1, 0, new(windows.Overlapped))
}

func inode(os.FileInfo) uint64 { return 0 }

// Mine reports true: on Windows each user has a temporary directory of their own.
func Mine(os.FileInfo) bool { return true }

const renameWhileLocked = false
