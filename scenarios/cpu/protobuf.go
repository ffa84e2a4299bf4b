package cpu

import (
	"net/http"
	"strconv"

	"example.com/scenarios/kit"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"
)

// events renders each event as JSON only to learn its size.
var events = kit.Scenario{Name: "protobuf", Rule: "protobuf", Rate: 400, Service: func(env kit.Env) http.Handler {
	event := &structpb.ListValue{}
	for i := range 3000 {
		event.Values = append(event.Values, structpb.NewNumberValue(float64(i)))
	}
	size := proto.Size(event)
	return kit.Handle(func(*http.Request) ([]byte, error) {
		if env.Fixed {
			return strconv.AppendInt(nil, int64(size), 10), nil
		}
		text, err := protojson.Marshal(event) // culprit: protobuf
		return strconv.AppendInt(nil, int64(len(text)), 10), err
	})
}}
