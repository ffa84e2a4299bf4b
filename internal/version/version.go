// Package version says which build of culprit is running.
package version

import "runtime/debug"

const module = "github.com/culprit-go/culprit"

// stamp is set by the Makefile, through the linker, from git describe.
var stamp string

// String returns the Makefile's stamp, else the module version that the go command recorded, else "devel".
func String() string {
	if stamp != "" {
		return stamp
	}
	info, ok := debug.ReadBuildInfo()
	if !ok {
		return "devel"
	}
	for _, m := range append([]*debug.Module{&info.Main}, info.Deps...) {
		if m.Path == module && m.Version != "" && m.Version != "(devel)" {
			return m.Version
		}
	}
	return "devel"
}
