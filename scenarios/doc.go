// Package scenarios holds small services, each with one fault and its fix, and the tests that explain them.
package scenarios
