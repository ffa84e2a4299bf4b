package cpu

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"example.com/scenarios/kit"
)

// keys formats a string for each map lookup.
var keys = kit.Scenario{Name: "fmt", Rule: "string-building", Rate: 400, Service: func(env kit.Env) http.Handler {
	byText, byParts := map[string]int{"7:0.5": 1}, map[[2]float64]int{{7, 0.5}: 1}
	return kit.Handle(func(*http.Request) ([]byte, error) {
		found := 0
		for shop := range 10_000 {
			if env.Fixed {
				found += byParts[[2]float64{float64(shop), 0.5}]
			} else {
				found += byText[fmt.Sprintf("%d:%g", shop, 0.5)] // culprit: fmt
			}
		}
		return strconv.AppendInt(nil, int64(found), 10), nil
	})
}}

// csvReport builds a long string with +=.
var csvReport = kit.Scenario{Name: "concat", Rule: "string-building", Rate: 200, Service: func(env kit.Env) http.Handler {
	lines := slices.Repeat([]string{"teapot,blue,12.50\n"}, 1200)
	join := kit.Pick(env, addUp, func(lines []string) string { return strings.Join(lines, "") })
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, join(lines)) })
}}

func addUp(lines []string) (text string) {
	for _, line := range lines {
		text += line // culprit: concat
	}
	return text
}

// wordCount converts its whole document for each test.
var wordCount = kit.Scenario{Name: "conversion", Rule: "string-building", Rate: 200, Service: func(env kit.Env) http.Handler {
	document := prose(64 << 10)
	return kit.Handle(func(*http.Request) ([]byte, error) {
		found := 0
		for range 200 {
			if env.Fixed {
				found += bytes.IndexByte(document, 't')
			} else {
				found += strings.IndexAny(string(document), "tp") // culprit: conversion
			}
		}
		return strconv.AppendInt(nil, int64(found), 10), nil
	})
}}
