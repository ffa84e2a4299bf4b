// Package quantity reads amounts as people write them in flags and variables.
package quantity

import (
	"errors"
	"strconv"
	"strings"
)

// Cores reads a number of cores, such as 1.5 or 1500m.
func Cores(text string) (float64, error) { return Scaled(text, map[string]float64{"": 1, "m": 1e-3}) }

var sizeUnits = map[string]float64{
	"": 1, "b": 1, "k": 1e3, "kb": 1e3, "m": 1e6, "mb": 1e6, "g": 1e9, "gb": 1e9,
	"ki": 1 << 10, "kib": 1 << 10, "mi": 1 << 20, "mib": 1 << 20, "gi": 1 << 30, "gib": 1 << 30,
}

// Size reads a number of bytes, such as 512MiB, 512Mi or 500MB.
func Size(text string) (int64, error) {
	bytes, err := Scaled(strings.ToLower(text), sizeUnits)
	return int64(bytes), err
}

// Scaled reads a number followed by one of the units.
func Scaled(text string, units map[string]float64) (float64, error) {
	unit := strings.TrimLeft(text, "0123456789.")
	number, err := strconv.ParseFloat(strings.TrimSuffix(text, unit), 64)
	scale, ok := units[strings.TrimSpace(unit)]
	if err != nil || !ok || number*scale >= 1<<62 {
		return 0, errors.New("not a number with a known unit")
	}
	return number * scale, nil
}
