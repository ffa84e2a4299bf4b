package store

import (
	"crypto/aes"
	"crypto/cipher"
	"encoding/binary"
	"encoding/hex"
	"time"
)

// ids turns a task's number and time into its id and back. An id thus needs no index, tells a customer nothing of the
// others' volume, and cannot name another task after a backup was restored.
type ids struct{ block cipher.Block }

func (i *ids) setKey(key []byte) (err error) {
	i.block, err = aes.NewCipher(key)
	return err
}

// ID returns the id of the task with that number and time of acceptance.
func (s *Store) ID(num uint64, accepted time.Time) string {
	var b [aes.BlockSize]byte
	binary.BigEndian.PutUint64(b[:8], num)
	binary.BigEndian.PutUint64(b[8:], uint64(accepted.UnixMilli()))
	s.ids.block.Encrypt(b[:], b[:])
	return hex.EncodeToString(b[:])
}

// Num returns the number in an id, if it looks like one that this database gave out.
func (s *Store) Num(id string) (num uint64, ok bool) {
	b, err := hex.DecodeString(id)
	if err != nil || len(b) != aes.BlockSize {
		return 0, false
	}
	s.ids.block.Decrypt(b, b)
	num = binary.BigEndian.Uint64(b[:8])
	return num, num < 1<<56 && binary.BigEndian.Uint64(b[8:]) < 1<<44
}
