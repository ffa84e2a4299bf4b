package sense

import "golang.org/x/sys/windows"

func cpuSeconds() float64 {
	var created, exited, kernel, user windows.Filetime
	if windows.GetProcessTimes(windows.CurrentProcess(), &created, &exited, &kernel, &user) != nil {
		return Missing
	}
	const ticksPerSecond = 1e7
	ticks := func(t windows.Filetime) uint64 { return uint64(t.HighDateTime)<<32 | uint64(t.LowDateTime) }
	return float64(ticks(kernel)+ticks(user)) / ticksPerSecond
}

func descriptorLimit() float64 { return Missing }
