package worker

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"reflect"
)

var columns = []string{"id", "account", "amount", "country", "device", "title"}

// exportSlowly writes the events to the journal, and returns them compressed.
func exportSlowly(events []event, journal io.Writer) ([]byte, error) {
	var text bytes.Buffer
	for i := range events {
		for _, column := range columns {
			field := fieldText(&events[i], column)
			if _, err := io.WriteString(journal, field); err != nil {
				return nil, err
			}
			text.WriteString(field)
		}
	}
	return compress(text.Bytes())
}

// fieldText returns the field that is tagged with a column's name.
func fieldText(e *event, column string) (text string) {
	for _, field := range reflect.VisibleFields(reflect.TypeOf(*e)) {
		if field.Tag.Get("csv") == column {
			text = fmt.Sprint(reflect.ValueOf(e).Elem().FieldByName(field.Name).Interface())
		}
	}
	if column == columns[len(columns)-1] {
		return text + "\n"
	}
	return text + ","
}

func compress(text []byte) ([]byte, error) {
	var packed bytes.Buffer
	w, _ := gzip.NewWriterLevel(&packed, gzip.BestCompression)
	if _, err := w.Write(text); err != nil {
		return nil, err
	}
	err := w.Close()
	return packed.Bytes(), err
}
