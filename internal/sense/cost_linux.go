package sense

import (
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

// Cost runs task and returns the CPU time that it took. On a busy machine that is far less than the time that passed.
func Cost(task func()) time.Duration {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var before, after unix.Timespec
	start, err := time.Now(), unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &before)
	if task(); err != nil || unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &after) != nil {
		return time.Since(start)
	}
	return time.Duration(after.Nano() - before.Nano())
}
