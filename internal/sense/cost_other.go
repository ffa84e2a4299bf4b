//go:build !linux

package sense

import "time"

// Cost runs task and returns the time that it took.
func Cost(task func()) time.Duration {
	start := time.Now()
	task()
	return time.Since(start)
}
