package kit

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/pprof"
	"os"
	"runtime"
	"strconv"
)

// order is what the parent tells the service's process, in the variable orderVariable.
type order struct {
	Name        string
	Env         Env
	Certificate []byte
}

const orderVariable = "SCENARIO_ORDER"

var upstreamRoots = x509.NewCertPool()

// TLSConfig returns the configuration by which a service trusts Env.SecureUpstream.
func TLSConfig() *tls.Config { return &tls.Config{RootCAs: upstreamRoots} }

// ID returns a request's number.
func ID(r *http.Request) int {
	id, _ := strconv.Atoi(r.URL.Query().Get("id"))
	return max(id, 0)
}

// ServeIfChild returns at once unless Start started this process. Then it is the service until its parent ends.
func ServeIfChild(scenarios []Scenario) {
	text := os.Getenv(orderVariable)
	if text == "" {
		return
	}
	if err := serve(scenarios, text); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

func serve(scenarios []Scenario, text string) error {
	var o order
	if err := json.Unmarshal([]byte(text), &o); err != nil {
		return err
	}
	certificate, err := x509.ParseCertificate(o.Certificate)
	if err != nil {
		return err
	}
	upstreamRoots.AddCert(certificate)
	s, err := Find(scenarios, o.Name)
	if err != nil {
		return err
	}
	runtime.SetMutexProfileFraction(10)
	mux := http.NewServeMux()
	mux.Handle("/", s.Service(o.Env))
	mux.HandleFunc("/debug/pprof/", pprof.Index)
	mux.HandleFunc("/debug/pprof/profile", pprof.Profile)
	mux.HandleFunc("/debug/pprof/trace", pprof.Trace)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	go func() { _ = http.Serve(listener, mux) }()
	fmt.Println(listener.Addr())
	_, err = io.Copy(io.Discard, os.Stdin)
	return err
}

// Find returns the named scenario.
func Find(scenarios []Scenario, name string) (Scenario, error) {
	for _, s := range scenarios {
		if s.Name == name {
			return s, nil
		}
	}
	return Scenario{}, fmt.Errorf("there is no scenario %q", name)
}
