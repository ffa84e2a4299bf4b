//go:build unix

package incident

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// lock takes the file's lock without waiting. The kernel drops it when the process ends, however that happens.
func lock(f *os.File) error { return unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB) }

// share is lock for those who only look.
func share(f *os.File) error { return unix.Flock(int(f.Fd()), unix.LOCK_SH|unix.LOCK_NB) }

func inode(info os.FileInfo) uint64 {
	if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		return stat.Ino
	}
	return 0
}

// Mine reports whether the current user owns the file.
func Mine(info os.FileInfo) bool {
	stat, ok := info.Sys().(*syscall.Stat_t)
	return ok && int(stat.Uid) == os.Geteuid()
}

// renameWhileLocked says that a directory can be moved while a file in it is open.
const renameWhileLocked = true
