// Package s3 uploads each incident to an S3 bucket, or to any server with that API, as one archive:
//
//	PREFIX/PROGRAM/HOST/ID.tar.gz
//
// culprit explain reads such an archive as it is.
package s3

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path"
	"regexp"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/minio/minio-go/v7/pkg/s3utils"

	"github.com/culprit-go/culprit"
)

// Config says where incidents go. Only Bucket is needed.
type Config struct {
	Bucket, Prefix string
	// Endpoint is the server's URL. The default is $AWS_ENDPOINT_URL, or else Amazon's.
	Endpoint string
	// Region defaults to $AWS_REGION, and is otherwise asked of the server.
	Region string
	// Without an AccessKey, credentials are looked for as AWS's own tools do: in the AWS_* variables, in the shared
	// credentials file, and from the role of the pod, task or instance.
	AccessKey, SecretKey, SessionToken string
	// Transport sends the requests, if the default will not do.
	Transport http.RoundTripper
}

type sink struct {
	client         *minio.Client
	bucket, prefix string
}

// New returns a sink that uploads to a bucket. It does not connect.
func New(c Config) (culprit.Sink, error) {
	if err := s3utils.CheckValidBucketName(c.Bucket); err != nil {
		return nil, fmt.Errorf("s3: Bucket: %w", err)
	}
	endpoint, err := url.Parse(cmp.Or(c.Endpoint, os.Getenv("AWS_ENDPOINT_URL"), "https://s3.amazonaws.com"))
	if err != nil || endpoint.Host == "" || endpoint.Scheme != "http" && endpoint.Scheme != "https" || len(endpoint.Path) > 1 || endpoint.User != nil {
		return nil, errors.New("s3: Endpoint must be http:// or https:// and a host, with no path or user")
	}
	if (c.AccessKey == "") != (c.SecretKey == "") {
		return nil, errors.New("s3: AccessKey and SecretKey go together")
	}
	keys := credentials.NewStaticV4(c.AccessKey, c.SecretKey, c.SessionToken)
	if c.AccessKey == "" {
		keys = credentials.NewChainCredentials([]credentials.Provider{&credentials.EnvAWS{}, &credentials.FileAWSCredentials{}, &credentials.IAM{}})
	}
	client, err := minio.New(endpoint.Host, &minio.Options{
		Creds: keys, Secure: endpoint.Scheme == "https", Region: cmp.Or(c.Region, os.Getenv("AWS_REGION")), Transport: c.Transport,
		MaxRetries: 1, // the recorder does the retrying
	})
	if err != nil {
		return nil, fmt.Errorf("s3: %w", err)
	}
	return &sink{client, c.Bucket, path.Clean("/" + c.Prefix)[1:]}, nil
}

func (s *sink) Name() string {
	return "s3 " + path.Join(s.client.EndpointURL().Host, s.bucket, s.prefix)
}

var notInKey = regexp.MustCompile(`[^\w.-]|^\.|^$`)

func (s *sink) Send(ctx context.Context, in culprit.Incident) error {
	// An incident is a few MB, and a known length makes it one request.
	var archive bytes.Buffer
	if err := in.WriteArchive(&archive); err != nil {
		return err
	}
	key := s.prefix
	for _, part := range []string{in.Program, in.Host, in.ID + ".tar.gz"} {
		key = path.Join(key, notInKey.ReplaceAllString(part, "_"))
	}
	_, err := s.client.PutObject(ctx, s.bucket, key, bytes.NewReader(archive.Bytes()), int64(archive.Len()),
		minio.PutObjectOptions{ContentType: "application/gzip", DisableMultipart: true})
	// A server's message may quote the access key, so only its code is passed on.
	if refusal := minio.ToErrorResponse(err); refusal.StatusCode != 0 {
		return fmt.Errorf("the server answered %d %s", refusal.StatusCode, refusal.Code)
	}
	return err
}
