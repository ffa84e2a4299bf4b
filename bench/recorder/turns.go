//go:build linux

package main

import "runtime"

var cores = make(chan struct{}, runtime.NumCPU())

// takeCore waits until a core is free for a fault that keeps one busy. Call the result to give it back.
func takeCore() (release func()) {
	cores <- struct{}{}
	return func() { <-cores }
}
