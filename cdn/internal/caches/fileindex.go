package caches

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/culprit-go/culprit/cdn/internal/target"
)

// fileIndex knows which URL each of nginx's cache files holds. A file is named by a hash of its key, so its URL never
// changes and is read once. The index follows the kernel's file events, and lists the directories where it has none.
// It is not safe for concurrent use.
type fileIndex struct {
	root     string
	rootInfo fs.FileInfo // nil until the index is built
	watch    func() (*watcher, error)
	watcher  *watcher

	files map[string]fileEntry           // by path under root
	hosts map[string]map[string][]string // host, then URL path, to paths under root
	scans uint32
	buf   []byte
}

type fileEntry struct {
	host, path string
	seen       uint32 // the last scan that found it
}

// fileEvent is a file or directory, by its path under the root, that has appeared or gone.
type fileEvent struct {
	name      string
	dir, gone bool
}

var errEventsLost = errors.New("file events were lost")

func newFileIndex(root string) *fileIndex {
	return &fileIndex{root: root, watch: newWatcher, buf: make([]byte, 64<<10)}
}

func (x *fileIndex) watching() bool { return x.watcher != nil }

func (x *fileIndex) reset() {
	x.unwatch()
	x.rootInfo = nil
}

func (x *fileIndex) unwatch() {
	if x.watcher != nil {
		x.watcher.close()
		x.watcher = nil
	}
}

// update takes in every file that was stored before the call.
func (x *fileIndex) update(ctx context.Context) (err error) {
	defer func() {
		if err != nil {
			x.reset()
		}
	}()
	info, err := os.Stat(x.root)
	if err != nil {
		return err
	}
	if x.watching() && os.SameFile(info, x.rootInfo) {
		err := x.watcher.drain(func(e fileEvent) error { return x.apply(ctx, e) })
		if !errors.Is(err, errEventsLost) {
			return err
		}
		x.reset()
	}
	if x.rootInfo == nil || !os.SameFile(info, x.rootInfo) {
		x.unwatch()
		x.watcher, _ = x.watch() // without one, every update scans
		x.rootInfo = info
	}
	return x.rescan(ctx)
}

func (x *fileIndex) apply(ctx context.Context, e fileEvent) error {
	switch {
	case e.dir && e.gone:
		return errEventsLost // it may have been moved, with its files and its watches
	case e.dir:
		if err := x.scan(ctx, e.name); err != nil || x.watching() {
			return err
		}
		return errEventsLost
	case e.gone:
		x.forget(e.name)
		return nil
	}
	return x.add(e.name)
}

func (x *fileIndex) rescan(ctx context.Context) error {
	if x.files == nil {
		x.files, x.hosts = map[string]fileEntry{}, map[string]map[string][]string{}
	}
	x.scans++
	if err := x.scan(ctx, ""); err != nil {
		return err
	}
	for name, entry := range x.files {
		if entry.seen != x.scans {
			x.forget(name)
		}
	}
	return nil
}

func (x *fileIndex) scan(ctx context.Context, dir string) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	// The watch comes first, so that no file falls between it and the listing.
	if x.watching() {
		if err := x.watcher.add(x.root, dir); err != nil && !errors.Is(err, fs.ErrNotExist) {
			x.unwatch()
		}
	}
	entries, err := os.ReadDir(filepath.Join(x.root, dir))
	if err != nil {
		return ignoreMissing(err)
	}
	for _, entry := range entries {
		name := filepath.Join(dir, entry.Name())
		switch {
		case entry.IsDir() && isLevel(entry.Name()):
			err = x.scan(ctx, name)
		case entry.Type().IsRegular():
			err = x.add(name)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// isLevel says whether nginx could have made a directory of this name.
func isLevel(name string) bool { return len(name) <= 2 && isHex(name) }

func isHex(s string) bool { return strings.Trim(s, "0123456789abcdef") == "" }

func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// add leaves out whatever is not a finished cache file, so that nothing else is ever deleted.
func (x *fileIndex) add(name string) error {
	if base := filepath.Base(name); len(base) != 32 || !isHex(base) {
		return nil
	}
	entry, known := x.files[name]
	if !known {
		key, ok, err := x.readKey(name)
		if !ok {
			return ignoreMissing(err)
		}
		entry.host, entry.path = splitKey(key)
		if x.hosts[entry.host] == nil {
			x.hosts[entry.host] = map[string][]string{}
		}
		x.hosts[entry.host][entry.path] = append(x.hosts[entry.host][entry.path], name)
	}
	entry.seen = x.scans
	x.files[name] = entry
	return nil
}

// readKey finds the line that follows the file's binary header, which has 336 bytes on a 64-bit machine.
func (x *fileIndex) readKey(name string) (key string, ok bool, err error) {
	f, err := os.Open(filepath.Join(x.root, name))
	if err != nil {
		return "", false, err
	}
	defer f.Close()
	for _, size := range [...]int{1024, len(x.buf)} {
		n, err := f.ReadAt(x.buf[:size], 0)
		if err != nil && !errors.Is(err, io.EOF) {
			return "", false, err
		}
		_, rest, found := bytes.Cut(x.buf[:n], []byte("\nKEY: "))
		if !found {
			break
		}
		if line, _, whole := bytes.Cut(rest, []byte("\n")); whole {
			return string(line), true, nil
		}
	}
	return "", false, nil
}

// splitKey reads "HOST/PATH", which may have a scheme before it, and a space and more after it.
func splitKey(key string) (host, path string) {
	key, _, _ = strings.Cut(key, " ")
	key = strings.TrimPrefix(strings.TrimPrefix(key, "http://"), "https://")
	if i := strings.IndexByte(key, '/'); i >= 0 {
		return key[:i], key[i:]
	}
	return key, ""
}

func (x *fileIndex) forget(name string) {
	entry, known := x.files[name]
	if !known {
		return
	}
	delete(x.files, name)
	paths := x.hosts[entry.host]
	paths[entry.path] = slices.DeleteFunc(paths[entry.path], func(s string) bool { return s == name })
	if len(paths[entry.path]) == 0 {
		delete(paths, entry.path)
	}
	if len(paths) == 0 {
		delete(x.hosts, entry.host)
	}
}

func (x *fileIndex) remove(ctx context.Context, t target.Target) error {
	paths := x.hosts[t.Host]
	if t.Kind == target.URL {
		return x.unlink(ctx, slices.Clone(paths[t.Path]))
	}
	var names []string
	matches := t.Matcher()
	for path, files := range paths {
		if matches(t.Host, path) {
			names = append(names, files...)
		}
	}
	return x.unlink(ctx, names)
}

func (x *fileIndex) removeAll(ctx context.Context) error {
	names := make([]string, 0, len(x.files))
	for name := range x.files {
		names = append(names, name)
	}
	return x.unlink(ctx, names)
}

func (x *fileIndex) unlink(ctx context.Context, names []string) error {
	for _, name := range names {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := ignoreMissing(os.Remove(filepath.Join(x.root, name))); err != nil {
			return fmt.Errorf("the agent must be allowed to delete nginx's cache files: %w", err)
		}
		x.forget(name)
	}
	return nil
}
