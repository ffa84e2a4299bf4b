package incident

import (
	"archive/tar"
	"compress/gzip"
	"errors"
	"io"
	"os"
	"path/filepath"
)

// WriteArchive writes the record as a .tar.gz with one directory in it.
func (r *Record) WriteArchive(w io.Writer) error {
	root, err := os.OpenRoot(r.Dir)
	if err != nil {
		return err
	}
	defer root.Close()
	zipped, _ := gzip.NewWriterLevel(w, gzip.BestSpeed) // the service is probably in trouble
	archive := tar.NewWriter(zipped)
	for _, f := range append([]File{{Name: ManifestFile}, {Name: stateFile}}, r.Files...) {
		if err := addToArchive(archive, root, filepath.Base(r.Dir), f.Name); err != nil && !errors.Is(err, os.ErrNotExist) {
			return err
		}
	}
	return errors.Join(archive.Close(), zipped.Close())
}

func addToArchive(archive *tar.Writer, root *os.Root, id, name string) error {
	f, err := root.Open(name)
	if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	if err := archive.WriteHeader(&tar.Header{Name: id + "/" + name, Mode: 0o600, Size: info.Size(), ModTime: info.ModTime()}); err != nil {
		return err
	}
	_, err = io.Copy(archive, f)
	return err
}
