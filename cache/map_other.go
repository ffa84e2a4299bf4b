//go:build !unix && !windows

package cache

// Without a way to map memory, chunks are on the Go heap. They hold no pointers, so the collector does not scan them.
func mapChunk() ([]byte, error) { return make([]byte, chunkSize), nil }

func unmapChunk([]byte) error { return nil }

func discard([]byte, int) error { return nil }
