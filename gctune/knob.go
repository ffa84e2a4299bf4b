package gctune

import "os"

// knob is a setting of the runtime that the user may have taken for their own.
type knob struct {
	set      func(int64) (previous int64)
	inEnv    bool
	standard int64 // the runtime's default
	written  int64 // what the tuner last set
	current  int64
}

func newKnob(variable string, standard int64, set func(int64) int64) knob {
	return knob{set: set, inEnv: os.Getenv(variable) != "", standard: standard, written: standard}
}

// ours reports whether the value is still the one that the tuner left. Code that changes it for a while and then puts
// it back thereby hands it back.
func (k *knob) ours() bool { return !k.inEnv && k.current == k.written }

// turn sets the knob unless it is the user's or within tolerance of value, and reports whether it did.
func (k *knob) turn(value, tolerance int64) bool {
	if !k.ours() || max(value-k.current, k.current-value) <= tolerance {
		return false
	}
	if previous := k.set(value); previous != k.written {
		k.set(previous) // the user got in since the last look
		k.current = previous
		return false
	}
	k.current, k.written = value, value
	return true
}

func (k *knob) restore(current int64) {
	k.current = current
	k.turn(k.standard, 0)
}
