// Package configs holds the sample configurations, so that the demo and the tests run the files that operators copy.
package configs

import "embed"

// Caches has a directory for each kind of cache.
//
//go:embed varnish nginx trafficserver
var Caches embed.FS
