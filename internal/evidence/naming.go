package evidence

import "github.com/google/pprof/profile"

type naming struct{ binary *struct{} }

func (b *batch) witness(uint64, Frame)                  {}
func (b *batch) checkBuildID(*profile.Profile)          {}
func (b *batch) linkAddress(l *profile.Location) uint64 { return l.Address }
func (b *batch) symbolize()                             {}
