// Package e2e tests culprit from outside: installed from a clone, against real servers and in a browser.
package e2e
