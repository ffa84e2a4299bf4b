// Package pyroscope uploads each incident's CPU, heap and goroutine profiles to Grafana Pyroscope, by its ingest API.
// They bear the label culprit_signal, and the time of the incident.
package pyroscope

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/culprit-go/culprit"
	"github.com/culprit-go/culprit/internal/incident"
	"github.com/culprit-go/culprit/internal/post"
)

// Config sets up the upload. Only URL is needed.
type Config struct {
	// URL is the server's, without /ingest.
	URL string
	// Application is the service's name there. The default is the program's.
	Application string
	// Labels are added to each profile, beside hostname and version.
	Labels map[string]string
	// User and Password are sent by basic authentication, and Tenant as X-Scope-OrgID.
	User, Password, Tenant string
	// Header is added to each request.
	Header http.Header
	// Client sends the requests, though never following a redirect. The default uses http.DefaultTransport.
	Client *http.Client
}

type sink struct {
	Config
	endpoint *post.Endpoint
	// sent lists what has gone up of the incident in hand, since a retry that repeated it would count it twice.
	sent struct {
		id    string
		files []string
	}
}

// New returns a sink that uploads to Pyroscope.
func New(c Config) (culprit.Sink, error) {
	endpoint, err := post.New(c.URL, c.Client)
	if err == nil {
		_, err = post.SeriesName(cmp.Or(c.Application, "default"), c.Labels)
	}
	if err != nil {
		return nil, fmt.Errorf("pyroscope: %w", err)
	}
	endpoint.URL = endpoint.URL.JoinPath("ingest")
	header := http.Header{}
	if c.User != "" {
		header.Set("Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(c.User+":"+c.Password)))
	}
	if c.Tenant != "" {
		header.Set("X-Scope-OrgID", c.Tenant)
	}
	maps.Copy(header, c.Header)
	c.Header, c.Labels = header, maps.Clone(c.Labels)
	return &sink{Config: c, endpoint: endpoint}, nil
}

func (s *sink) Name() string { return "pyroscope " + s.endpoint.Name() }

// upload says how the ingest API wants one of an incident's files described.
type upload struct {
	file, units, aggregation string
	sampleRate               int
	sampleTypes              string
}

var uploads = []upload{
	{file: incident.CPUFile, units: "samples", aggregation: "sum", sampleRate: 100},
	{
		// The allocation columns count from the start of the process, so they are declared cumulative.
		file: incident.HeapFile, sampleRate: 100,
		sampleTypes: `{"alloc_objects":{"units":"objects","cumulative":true},"alloc_space":{"units":"bytes","cumulative":true},` +
			`"inuse_objects":{"units":"objects","aggregation":"average"},"inuse_space":{"units":"bytes","aggregation":"average"}}`,
	},
	{
		file: incident.GoroutinesFile, units: "goroutines", aggregation: "average",
		sampleTypes: `{"goroutine":{"units":"goroutines","aggregation":"average","display-name":"goroutine"}}`,
	},
}

var notInName = regexp.MustCompile(`[^\w./-]`)

func (s *sink) Send(ctx context.Context, in culprit.Incident) error {
	labels := map[string]string{"culprit_signal": in.Signal, "hostname": in.Host, "version": in.Version}
	maps.Copy(labels, s.Labels)
	name, err := post.SeriesName(cmp.Or(s.Application, notInName.ReplaceAllString(in.Program, "_")), labels)
	if err != nil {
		return err
	}
	if s.sent.id != in.ID {
		s.sent.id, s.sent.files = in.ID, nil
	}
	for _, u := range uploads {
		if !slices.Contains(in.Files, u.file) || slices.Contains(s.sent.files, u.file) {
			continue
		}
		if err := s.upload(ctx, in, name, u); err != nil {
			return fmt.Errorf("%s: %w", u.file, err)
		}
		s.sent.files = append(s.sent.files, u.file)
	}
	s.sent.id = ""
	return nil
}

func (s *sink) upload(ctx context.Context, in culprit.Incident, name string, u upload) error {
	path := filepath.Join(in.Dir, u.file)
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	parts := []post.Part{{Field: "profile", FileName: "profile.pprof", Data: data}}
	if u.sampleTypes != "" {
		parts = append(parts, post.Part{Field: "sample_type_config", FileName: "sample_type_config.json", Data: []byte(u.sampleTypes)})
	}
	// A profile bears its own start and length, so the range need only place it.
	const window = 2 * time.Second
	_, err = s.endpoint.SendForm(ctx, url.Values{
		"name": {name}, "spyName": {"gospy"}, "sampleRate": {strconv.Itoa(u.sampleRate)},
		"units": {u.units}, "aggregationType": {u.aggregation},
		"from":  {strconv.FormatInt(in.Time.UnixNano(), 10)},
		"until": {strconv.FormatInt(in.Time.Add(window).UnixNano(), 10)},
	}, s.Header, parts...)
	return err
}
