package s3_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/culprit-go/culprit/contrib/s3"
)

// The module e2e runs the sink against a real server.

func TestBadConfigNamesTheField(t *testing.T) {
	for field, c := range map[string]s3.Config{
		"Bucket":    {Bucket: "no/slash"},
		"Endpoint":  {Bucket: "incidents", Endpoint: "https://me:s3cret@example.com"},
		"SecretKey": {Bucket: "incidents", AccessKey: "s3cret"},
	} {
		if _, err := s3.New(c); err == nil || !strings.Contains(err.Error(), field) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%s: got %v", field, err)
		}
	}
}

func ExampleNew() {
	sink, err := s3.New(s3.Config{Endpoint: "http://localhost:8333", Bucket: "incidents", Prefix: "prod", AccessKey: "key", SecretKey: "secret"})
	fmt.Println(sink.Name(), err) // give the sink to culprit.Config.Sinks
	// Output: s3 localhost:8333/incidents/prod <nil>
}
