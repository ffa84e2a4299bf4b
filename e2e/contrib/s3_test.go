package contrib_test

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/culprit-go/culprit/contrib/s3"
)

func TestS3(t *testing.T) {
	dir, port := t.TempDir(), freePort(t)
	identities := filepath.Join(dir, "identities.json")
	must(t, os.WriteFile(identities, []byte(`{"identities":[{"name":"shop","actions":["Admin","Read","Write","List"],`+
		`"credentials":[{"accessKey":"the-key","secretKey":"the-secret"}]}]}`), 0o600))
	args := []string{
		"server", "-dir=" + dir, "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-master.volumeSizeLimitMB=16",
		"-s3", "-s3.config=" + identities, fmt.Sprint("-s3.port=", port), "-s3.port.iceberg=0",
	}
	for _, flag := range []string{"master.port", "master.port.grpc", "volume.port", "volume.port.grpc", "filer.port", "filer.port.grpc", "s3.port.grpc"} {
		args = append(args, fmt.Sprintf("-%s=%d", flag, freePort(t)))
	}
	serve(t, "weed", args...)

	// The recorder starts before the server is up and the bucket is there, so its retries are tried too.
	host := fmt.Sprint("127.0.0.1:", port)
	config := s3.Config{Endpoint: "http://" + host, Bucket: "incidents", Prefix: "/prod/", AccessKey: "the-key", SecretKey: "the-secret", Region: "us-east-1"}
	sink, err := s3.New(config)
	must(t, err)
	rec, in := capture(t, sink)
	client, err := minio.New(host, &minio.Options{Creds: credentials.NewStaticV4("the-key", "the-secret", ""), MaxRetries: 1})
	must(t, err)
	eventually(t, func() error { return client.MakeBucket(t.Context(), "incidents", minio.MakeBucketOptions{}) })
	eventually(t, func() error {
		if stats := rec.Stats().Sinks[0]; stats.Delivered == 0 {
			return fmt.Errorf("nothing was delivered: %+v", stats)
		}
		return nil
	})

	object, err := client.GetObject(t.Context(), "incidents", fmt.Sprintf("prod/%s/%s/%s.tar.gz", in.Program, in.Host, in.ID), minio.GetObjectOptions{})
	must(t, err)
	got, err := io.ReadAll(object)
	must(t, err)
	var want bytes.Buffer
	if must(t, in.WriteArchive(&want)); !bytes.Equal(got, want.Bytes()) {
		t.Errorf("the object has %d bytes, and the incident's archive %d", len(got), want.Len())
	}

	config.SecretKey = "the-wrong-secret"
	sink, err = s3.New(config)
	must(t, err)
	if err := sink.Send(t.Context(), in); err == nil || !strings.Contains(err.Error(), "403") || strings.Contains(sink.Name()+err.Error(), "the-") {
		t.Errorf("with a wrong key, the sink %q gave %v", sink.Name(), err)
	}
}
