package cache

import "golang.org/x/sys/unix"

// adviseHuge tells the kernel whether b may be backed by huge pages. They save a TLB miss on most lookups, but one
// write makes a whole huge page resident, so only ranges that lie wholly within the bound may have them.
func adviseHuge(b []byte, huge bool) {
	advice := unix.MADV_NOHUGEPAGE
	if huge {
		advice = unix.MADV_HUGEPAGE
	}
	_ = unix.Madvise(b, advice) // a kernel without huge pages refuses both
}
