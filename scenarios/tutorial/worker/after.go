package worker

import (
	"bytes"
	"compress/gzip"
	"io"
	"strconv"
	"sync"
)

var compressors = sync.Pool{New: func() any {
	w, _ := gzip.NewWriterLevel(nil, gzip.BestSpeed)
	return w
}}

// exportQuickly makes the same text without reflection, writes it in one piece, and packs it with a kept compressor at
// its fastest level.
func exportQuickly(events []event, journal io.Writer) ([]byte, error) {
	text := make([]byte, 0, 128*len(events))
	for i := range events {
		e := &events[i]
		for _, n := range [...]int64{e.ID, e.Account, e.Amount} {
			text = append(strconv.AppendInt(text, n, 10), ',')
		}
		for _, s := range [...]string{e.Country, ",", e.Device, ",", e.Title, "\n"} {
			text = append(text, s...)
		}
	}
	if _, err := journal.Write(text); err != nil {
		return nil, err
	}
	var packed bytes.Buffer
	w := compressors.Get().(*gzip.Writer)
	defer compressors.Put(w)
	w.Reset(&packed)
	if _, err := w.Write(text); err != nil {
		return nil, err
	}
	err := w.Close()
	return packed.Bytes(), err
}
