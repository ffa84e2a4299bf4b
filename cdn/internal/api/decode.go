package api

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"reflect"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/culprit-go/culprit/cdn/internal/task"
)

// decodeBatch reads a body strictly: a misspelt field would otherwise purge less, or more, than was meant.
func decodeBatch(body []byte, batch *task.Batch) *task.Refusal {
	body = bytes.TrimPrefix(body, []byte("\ufeff"))
	if !utf8.Valid(body) {
		return bad("", "the body is not UTF-8")
	}
	if len(body) > maxValues && values(body) > maxValues {
		return task.Refuse(http.StatusRequestEntityTooLarge, "tasks", fmt.Sprintf("a batch holds at most %d items; split it", task.MaxItems))
	}
	err := strictly(body, batch)
	if err == nil {
		return nil
	}
	// The decoder does not say in which task it failed, so each is read again by itself.
	var loose struct{ Tasks []json.RawMessage }
	if json.Unmarshal(body, &loose) == nil {
		for i, raw := range loose.Tasks {
			if err := strictly(raw, new(task.Spec)); err != nil {
				return explainTask(raw, err).Within(task.Index("tasks", i))
			}
		}
	}
	return explain(err)
}

// The largest batch has fewer values than this. A body of millions of "{}" would take a hundred times its size to decode.
const maxValues = 16 * task.MaxItems

// values counts the commas outside strings.
func values(body []byte) (n int) {
	quoted := false
	for i := 0; i < len(body); i++ {
		switch c := body[i]; {
		case c == '\\':
			i++
		case c == '"':
			quoted = !quoted
		case c == ',' && !quoted:
			n++
		}
	}
	return n
}

func strictly[T task.Batch | task.Spec](text []byte, into *T) error {
	d := json.NewDecoder(bytes.NewReader(text))
	d.DisallowUnknownFields()
	if err := d.Decode(into); err != nil {
		return err
	}
	if len(bytes.TrimSpace(text[d.InputOffset():])) > 0 {
		return fmt.Errorf("more follows the batch, at byte %d", d.InputOffset())
	}
	return nil
}

// explainTask also finds the field or the element, where the decoder's error leaves it out.
func explainTask(raw json.RawMessage, err error) *task.Refusal {
	var fields map[string]json.RawMessage
	_ = json.Unmarshal(raw, &fields) // if it is no object, err says so
	for _, name := range []string{"start_at", "deadline"} {
		if value := fields[name]; value != nil && json.Unmarshal(value, new(time.Time)) != nil {
			return bad(name, `it must be an RFC 3339 time, such as "2030-01-02T15:04:05Z"`)
		}
	}
	for _, name := range []string{"urls", "prefixes"} {
		var list []json.RawMessage
		_ = json.Unmarshal(fields[name], &list)
		for i, element := range list {
			if json.Unmarshal(element, new(string)) != nil {
				return bad(task.Index(name, i), "it must be a string")
			}
		}
	}
	return explain(err)
}

func explain(err error) *task.Refusal {
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		want := map[reflect.Kind]string{reflect.Slice: "a list", reflect.Struct: "an object", reflect.Bool: "true or false"}[wrong.Type.Kind()]
		if want == "" {
			want = "a " + wrong.Type.Kind().String()
		}
		return bad(strings.TrimPrefix(wrong.Field, "Work."), fmt.Sprintf("expected %s, not a JSON %s", want, wrong.Value))
	}
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return bad("", fmt.Sprintf("the body is not JSON: %v, at byte %d", syntax, syntax.Offset))
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return bad("", "the body is empty or cut short")
	}
	return bad("", fmt.Sprintf("%.200s", strings.TrimPrefix(err.Error(), "json: ")))
}
