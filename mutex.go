package culprit

import (
	"sync"

	"github.com/culprit-go/culprit/internal/sense"
)

// Mutex is a sync.Mutex that remembers where its holder took it. An incident then names the holder, even one that
// returned without unlocking and so is in no goroutine dump. It needs no Recorder to work as a lock.
//
// The zero value is unlocked, and a Mutex must not be copied after first use.
type Mutex struct {
	mu     sync.Mutex
	holder sense.Holder
}

// Lock locks m, and waits until it can.
func (m *Mutex) Lock() {
	site := sense.Caller()
	if !m.mu.TryLock() {
		waiter := sense.Wait(&m.holder, nil, site)
		m.mu.Lock()
		waiter.Done()
	}
	m.holder.Took(site)
}

// TryLock locks m if it is free, and reports whether it did.
func (m *Mutex) TryLock() bool {
	if !m.mu.TryLock() {
		return false
	}
	m.holder.Took(sense.Caller())
	return true
}

// Unlock unlocks m. It is a fatal error if m is not locked.
func (m *Mutex) Unlock() {
	m.holder.Released()
	m.mu.Unlock()
}

// RWMutex is a sync.RWMutex that remembers where its writer and its readers took it, as Mutex does. Readers are told
// apart by the function that locks and unlocks, and they take a short inner lock, so it suits a lock under suspicion
// better than a very hot one.
//
// The zero value is unlocked, and an RWMutex must not be copied after first use.
type RWMutex struct {
	mu      sync.RWMutex
	holder  sense.Holder
	readers sense.Readers
}

// Lock locks m for writing, and waits until it can.
func (m *RWMutex) Lock() {
	site := sense.Caller()
	if !m.mu.TryLock() {
		waiter := sense.Wait(&m.holder, &m.readers, site)
		m.mu.Lock()
		waiter.Done()
	}
	m.holder.Took(site)
}

// TryLock locks m for writing if it is free, and reports whether it did.
func (m *RWMutex) TryLock() bool {
	if !m.mu.TryLock() {
		return false
	}
	m.holder.Took(sense.Caller())
	return true
}

// Unlock undoes Lock. It is a fatal error if m is not locked for writing.
func (m *RWMutex) Unlock() {
	m.holder.Released()
	m.mu.Unlock()
}

// RLock locks m for reading, and waits until it can.
func (m *RWMutex) RLock() { m.rlock(sense.Caller()) }

func (m *RWMutex) rlock(site sense.Site) {
	if !m.mu.TryRLock() {
		waiter := sense.Wait(&m.holder, &m.readers, site)
		m.mu.RLock()
		waiter.Done()
	}
	m.readers.Took(site)
}

// TryRLock locks m for reading if it can do so at once, and reports whether it did.
func (m *RWMutex) TryRLock() bool {
	if !m.mu.TryRLock() {
		return false
	}
	m.readers.Took(sense.Caller())
	return true
}

// RUnlock undoes one RLock. It is a fatal error if m is not locked for reading.
func (m *RWMutex) RUnlock() { m.runlock(sense.Caller()) }

func (m *RWMutex) runlock(site sense.Site) {
	m.readers.Released(site)
	m.mu.RUnlock()
}

// RLocker returns a sync.Locker whose Lock and Unlock are m's RLock and RUnlock.
func (m *RWMutex) RLocker() sync.Locker { return (*readLocker)(m) }

type readLocker RWMutex

func (l *readLocker) Lock()   { (*RWMutex)(l).rlock(sense.Caller()) }
func (l *readLocker) Unlock() { (*RWMutex)(l).runlock(sense.Caller()) }
