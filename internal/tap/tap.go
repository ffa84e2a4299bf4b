// Package tap lets package holmes read the samples of the process's one recorder, whoever started it, without making
// them part of the public API.
package tap

import (
	"sync/atomic"

	"github.com/culprit-go/culprit/internal/sense"
)

var source atomic.Pointer[func() sense.Sample]

// Open makes latest the source of samples, until the returned function is called.
func Open(latest func() sense.Sample) (closeTap func()) {
	source.Store(&latest)
	return func() { source.CompareAndSwap(&latest, nil) }
}

// Latest returns the recorder's newest sample, if one is running.
func Latest() (s sense.Sample, ok bool) {
	if latest := source.Load(); latest != nil {
		return (*latest)(), true
	}
	return s, false
}
