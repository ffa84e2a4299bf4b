// Command refreshd purges and prefetches across a CDN's caches.
package main

import (
	"os"

	"github.com/culprit-go/culprit/cdn/internal/cli"
)

func main() { os.Exit(cli.Main()) }
