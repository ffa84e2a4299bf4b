// Package dashboard is the status page. It is static, and reads the API's GET routes with the browser's credentials.
package dashboard

import (
	"embed"
	"net/http"
)

//go:embed page
var files embed.FS

// policy allows the page's own files and the API. Trusted Types make the browser refuse any string as markup.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// Handler serves the page under /status/. It checks no credentials.
func Handler() http.Handler {
	mux := http.NewServeMux()
	// The types are fixed here because a machine's own table can be wrong, and browsers are told not to guess.
	for pattern, file := range map[string]struct{ name, kind string }{
		"{$}":      {"index.html", "text/html; charset=utf-8"},
		"page.css": {"page.css", "text/css; charset=utf-8"},
		"page.js":  {"page.js", "text/javascript; charset=utf-8"},
		"view.js":  {"view.js", "text/javascript; charset=utf-8"},
		"icon.svg": {"icon.svg", "image/svg+xml"},
	} {
		mux.HandleFunc("GET /status/"+pattern, func(w http.ResponseWriter, r *http.Request) {
			h := w.Header()
			h.Set("Content-Type", file.kind)
			h.Set("Content-Security-Policy", policy)
			h.Set("X-Content-Type-Options", "nosniff")
			h.Set("Referrer-Policy", "no-referrer")
			h.Set("Cache-Control", "no-cache")
			http.ServeFileFS(w, r, files, "page/"+file.name)
		})
	}
	return mux
}
