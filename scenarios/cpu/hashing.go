package cpu

import (
	"crypto/sha512"
	"encoding/binary"
	"hash/crc32"
	"net/http"

	"example.com/scenarios/kit"
)

// assets takes a cryptographic hash of a file for each ETag.
var assets = kit.Scenario{Name: "hashing", Rule: "hashing", Rate: 300, Service: func(env kit.Env) http.Handler {
	file := prose(2 << 20)
	return kit.Handle(func(*http.Request) ([]byte, error) {
		if env.Fixed {
			return binary.BigEndian.AppendUint32(nil, crc32.ChecksumIEEE(file)), nil
		}
		sum := sha512.Sum512(file) // culprit: hashing
		return sum[:], nil
	})
}}
