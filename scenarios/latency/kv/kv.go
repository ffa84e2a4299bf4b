// Package kv is a client library with timers deep inside it.
package kv

import "time"

// Client passes each call to a goroutine that gathers calls, which passes it to one that sends them.
type Client struct {
	linger, settle time.Duration
	calls, frames  chan chan []byte
}

// Dial returns a client that waits for more calls for linger, and for the line to be quiet for settle.
func Dial(linger, settle time.Duration) *Client {
	c := &Client{linger: linger, settle: settle, calls: make(chan chan []byte), frames: make(chan chan []byte)}
	go c.gather()
	go c.send()
	return c
}

// Get returns a value.
func (c *Client) Get() []byte {
	reply := make(chan []byte)
	c.calls <- reply
	return <-reply
}

func (c *Client) gather() {
	for reply := range c.calls {
		<-time.After(c.linger)
		sent := make(chan []byte)
		c.frames <- sent
		reply <- <-sent
	}
}

func (c *Client) send() {
	for sent := range c.frames {
		<-time.After(c.settle) // culprit: hidden-timers
		sent <- []byte("value")
	}
}
