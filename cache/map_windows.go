package cache

import (
	"os"
	"unsafe"

	"golang.org/x/sys/windows"
)

func mapChunk() ([]byte, error) {
	addr, err := windows.VirtualAlloc(0, chunkSize, windows.MEM_RESERVE|windows.MEM_COMMIT, windows.PAGE_READWRITE)
	if err != nil {
		return nil, os.NewSyscallError("VirtualAlloc", err)
	}
	return unsafe.Slice((*byte)(unsafe.Add(nil, addr)), chunkSize), nil
}

func unmapChunk(b []byte) error {
	return os.NewSyscallError("VirtualFree", windows.VirtualFree(uintptr(unsafe.Pointer(&b[0])), 0, windows.MEM_RELEASE))
}

// discard lets the system take the memory behind chunk[from:], which stays mapped.
func discard(chunk []byte, from int) error {
	_, err := windows.VirtualAlloc(uintptr(unsafe.Pointer(&chunk[from])), uintptr(len(chunk)-from), windows.MEM_RESET, windows.PAGE_READWRITE)
	return os.NewSyscallError("VirtualAlloc", err)
}
