//go:build !unix

package auto

import "os"

var signals map[string]os.Signal
