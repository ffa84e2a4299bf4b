//go:build !darwin

package limits

func machineMemory() int64 { return 0 }
