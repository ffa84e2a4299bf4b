//go:build unix

package cache

import (
	"os"

	"golang.org/x/sys/unix"
)

func mapChunk() ([]byte, error) {
	b, err := unix.Mmap(-1, 0, chunkSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		return nil, os.NewSyscallError("mmap", err)
	}
	adviseHuge(b, false)
	return b, nil
}

func unmapChunk(b []byte) error { return os.NewSyscallError("munmap", unix.Munmap(b)) }

// discard gives back the memory behind chunk[from:], which stays mapped.
func discard(chunk []byte, from int) error {
	adviseHuge(chunk[from&^(hugeSize-1):], false) // or the kernel would fill the rest of a huge page in again
	size := os.Getpagesize()
	if from = (from + size - 1) / size * size; from == len(chunk) {
		return nil
	}
	return os.NewSyscallError("madvise", unix.Madvise(chunk[from:], unix.MADV_DONTNEED))
}
