package webhook_test

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/culprit-go/culprit"
	"github.com/culprit-go/culprit/sink/webhook"
)

var sample = culprit.Incident{
	ID: "20260101T030000Z-cpu-0badcafe", Dir: "/var/lib/shop/x", Time: time.Date(2026, 1, 1, 3, 0, 0, 0, time.UTC),
	Signal: "crash", Trigger: "crash: <!channel> & @here", Program: "shop", Host: "pod-1", Version: "v1.2.0", Repeats: 2,
	Verdict: &culprit.Verdict{Title: "It panicked", Severity: "critical", Rule: "crash", Function: "shop.(*Stock).Get", File: "/src/stock.go", Line: 88},
}

// send returns the request that a sink makes.
func send(t *testing.T, c webhook.Config) (header http.Header, body []byte) {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		header = r.Header
		body, _ = io.ReadAll(r.Body)
	}))
	c.URL = server.URL
	sink, err := webhook.New(c)
	if err == nil {
		err = sink.Send(t.Context(), sample)
	}
	if server.Close(); err != nil {
		t.Fatal(err)
	}
	return header, body
}

func TestSignedJSON(t *testing.T) {
	header, body := send(t, webhook.Config{Secret: "s3cret"})
	want := `{"schema":1,"id":"20260101T030000Z-cpu-0badcafe","time":"2026-01-01T03:00:00Z","program":"shop","host":"pod-1",` +
		`"version":"v1.2.0","signal":"crash","trigger":"crash: \u003c!channel\u003e \u0026 @here","dir":"/var/lib/shop/x","repeats":2,` +
		`"verdict":{"title":"It panicked","severity":"critical","rule":"crash","culprit":{"function":"shop.(*Stock).Get","file":"/src/stock.go","line":88}}}`
	if string(body) != want {
		t.Errorf("got  %s\nwant %s", body, want)
	}
	mac := hmac.New(sha256.New, []byte("s3cret"))
	fmt.Fprintf(mac, "%s.%s", header.Get("Culprit-Timestamp"), body)
	if got := header.Get("Culprit-Signature"); got != fmt.Sprintf("sha256=%x", mac.Sum(nil)) {
		t.Errorf("the signature %q does not verify", got)
	}
}

func TestSlackTextStaysText(t *testing.T) {
	_, body := send(t, webhook.Config{Slack: true})
	var message struct{ Text string }
	if err := json.Unmarshal(body, &message); err != nil {
		t.Fatal(err)
	}
	if strings.Contains(message.Text, "<!channel>") || strings.Contains(message.Text, "@here") ||
		!strings.Contains(message.Text, "At shop.(*Stock).Get, stock.go:88") || !strings.Contains(message.Text, "3 incidents") {
		t.Errorf("the text is %q", message.Text)
	}
}

func TestErrorsHoldNoCredential(t *testing.T) {
	echo := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, "/moved") {
			http.Redirect(w, r, "/elsewhere", http.StatusFound)
		} else if r.Method == http.MethodPost {
			http.Error(w, r.URL.String(), http.StatusForbidden)
		}
	}))
	defer echo.Close()
	hangUp := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	defer hangUp.Close()
	for _, base := range []string{echo.URL, echo.URL + "/moved", hangUp.URL, "htp://x", "http://%zz"} {
		sink, err := webhook.New(webhook.Config{URL: strings.Replace(base, "//", "//me:s3cret@", 1) + "/s3cret?token=s3cret"})
		name := ""
		if err == nil {
			name, err = sink.Name(), sink.Send(t.Context(), sample)
		}
		if err == nil || strings.Contains(name+err.Error(), "s3cret") {
			t.Errorf("%s: the sink %q gave %v", base, name, err)
		}
	}
}

func Example() {
	sink, err := webhook.New(webhook.Config{URL: os.Getenv("ALERT_URL"), Secret: os.Getenv("ALERT_SECRET")})
	if err != nil {
		log.Fatal(err)
	}
	rec, err := culprit.Start(culprit.Config{Dir: "incidents", Sinks: []culprit.Sink{sink}})
	if err != nil {
		log.Fatal(err)
	}
	defer rec.Close()
}
