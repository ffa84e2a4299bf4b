package api

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/culprit-go/culprit/cdn/internal/task"
)

var strictly = json.RejectUnknownMembers(true)

// decodeBatch reads a body strictly: a field that is misspelt or given twice would otherwise purge less, or more, than
// was meant.
func decodeBatch(body []byte, batch *task.Batch) *task.Refusal {
	body = bytes.TrimPrefix(body, []byte("\ufeff"))
	if len(body) > maxValues && values(body) > maxValues {
		return task.Refuse(http.StatusRequestEntityTooLarge, "tasks",
			fmt.Sprintf("a batch holds at most %d items; split it", task.MaxItems))
	}
	err := json.Unmarshal(body, batch, strictly)
	if err == nil {
		return nil
	}
	if wrong, ok := errors.AsType[*json.SemanticError](err); ok {
		return bad(itemAt(wrong.JSONPointer), expectation(wrong))
	}
	syntax, ok := errors.AsType[*jsontext.SyntacticError](err)
	switch {
	case !ok || errors.Is(err, io.ErrUnexpectedEOF):
		return bad("", "the body is empty or cut short")
	case errors.Is(err, jsontext.ErrDuplicateName):
		return bad(itemAt(syntax.JSONPointer), "this field is given twice")
	}
	return bad(itemAt(syntax.JSONPointer), fmt.Sprintf("the body is not JSON: %v, at byte %d", syntax.Err, syntax.ByteOffset))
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

// itemAt turns /tasks/2/urls/0 into tasks[2].urls[0].
func itemAt(pointer jsontext.Pointer) string {
	const longest = 100
	item := ""
	for token := range pointer.Tokens() {
		if i, err := strconv.Atoi(token); err == nil && item != "" {
			item = task.Index(item, i)
		} else {
			item += "." + token
		}
		if len(item) > longest {
			item = strings.ToValidUTF8(item[:longest], "") + "…"
			break
		}
	}
	return strings.TrimPrefix(item, ".")
}

func expectation(wrong *json.SemanticError) string {
	switch t := wrong.GoType; {
	case errors.Is(wrong.Err, json.ErrUnknownName):
		return "there is no such field"
	case t == reflect.TypeFor[time.Time]():
		return `expected an RFC 3339 time, such as "2030-01-02T15:04:05Z"`
	case t == nil || t.Kind() == reflect.Struct:
		return "expected an object"
	case t.Kind() == reflect.Slice:
		return "expected a list"
	case t.Kind() == reflect.Bool:
		return "expected true or false"
	}
	return "expected a string"
}
