// Package cdn holds the description of refreshd's API. The program is in cmd/refreshd.
package cdn

import _ "embed" // for OpenAPI

// OpenAPI is openapi.yaml, which an engine serves.
//
//go:embed openapi.yaml
var OpenAPI []byte
