package testbed

import "syscall"

// dieWithParent keeps a test that panics or times out, and so runs no clean-up, from leaving its servers behind.
func dieWithParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }
