//go:build unix

package auto

import (
	"os"
	"syscall"
)

var signals = map[string]os.Signal{"USR1": syscall.SIGUSR1, "USR2": syscall.SIGUSR2, "HUP": syscall.SIGHUP}
