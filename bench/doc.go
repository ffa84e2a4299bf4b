// Package bench compares culprit with its peers. Each subdirectory measures one target, beside the peer, in one run.
package bench
