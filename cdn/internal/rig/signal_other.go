//go:build !unix

package rig

import (
	"os"
	"syscall"
)

func ownGroup() *syscall.SysProcAttr { return nil }
func terminate(p *os.Process) error  { return p.Kill() }
func killGroup(*os.Process)          {}
