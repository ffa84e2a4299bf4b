//go:build !linux

package caches

import "errors"

// watcher exists only on Linux. Elsewhere the index lists the directories for each batch of purges.
type watcher struct{}

func newWatcher() (*watcher, error) { return nil, errors.ErrUnsupported }

func (*watcher) add(_, _ string) error             { return errors.ErrUnsupported }
func (*watcher) drain(func(fileEvent) error) error { return errEventsLost }
func (*watcher) close()                            {}
