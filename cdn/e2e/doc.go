// Package e2e tests refreshd from outside, as processes in front of real caches and databases, and measures its targets.
package e2e
