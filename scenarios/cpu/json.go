package cpu

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"

	"example.com/scenarios/kit"
)

// flags decodes its whole feature-flag document to answer each question.
var flags = kit.Scenario{Name: "json", Rule: "json", Rate: 300, Service: func(env kit.Env) http.Handler {
	all := map[string]flag{}
	for i := range 2000 {
		all[fmt.Sprint("flag", i)] = flag{Owner: "payments", Rollout: i % 100, Regions: []string{"eu", "us"}}
	}
	document, _ := json.Marshal(all)
	return kit.Handle(func(*http.Request) (reply []byte, err error) {
		known := all
		if !env.Fixed {
			known, err = decodeFlags(document)
		}
		return strconv.AppendInt(nil, int64(known["flag7"].Rollout), 10), err
	})
}}

type flag struct {
	Owner   string
	Rollout int
	Regions []string
}

func decodeFlags(document []byte) (all map[string]flag, err error) {
	err = json.Unmarshal(document, &all) // culprit: json
	return all, err
}
