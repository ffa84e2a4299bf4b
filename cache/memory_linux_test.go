package cache

import (
	"runtime"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// residentBytes asks the kernel how much of the mappings is in memory.
func residentBytes(t *testing.T, m *memory) (n int64) {
	t.Helper()
	vec := make([]byte, chunkSize/unix.Getpagesize())
	for _, b := range m.mapped {
		if _, _, errno := unix.Syscall(unix.SYS_MINCORE, uintptr(unsafe.Pointer(&b[0])), chunkSize, uintptr(unsafe.Pointer(&vec[0]))); errno != 0 {
			t.Fatal(errno)
		}
		for _, v := range vec {
			n += int64(v&1) * int64(unix.Getpagesize())
		}
	}
	return n
}

func TestKernelSeesTheBound(t *testing.T) {
	long(t)
	c := open(t, Config{MaxBytes: 41 << 20})
	for _, limit := range []int64{41 << 20, 9 << 20, 35 << 20} {
		must(t, c.Resize(limit))
		fill(t, c, "small", 100_000, 10)
		fill(t, c, "large", 10_000, 5000)
		if got := residentBytes(t, c.pool.mem); got > limit || got < limit/2 {
			t.Errorf("%d bytes are resident under a bound of %d", got, limit)
		}
	}
}

func TestForgottenCacheIsUnmapped(t *testing.T) {
	c, err := New(Config{})
	must(t, err)
	must(t, c.Set("k", nil))
	m := c.pool.mem
	for range 3000 {
		if runtime.GC(); len(*m.chunks.Load()) == 0 {
			return
		}
		time.Sleep(10 * time.Millisecond)
	}
	t.Error("the memory is still mapped")
}
