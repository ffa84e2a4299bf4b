package engine

import "testing"

func TestCallbacksGoToNoLinkLocalAddress(t *testing.T) {
	for address, refused := range map[string]bool{
		"192.0.2.1:443": false, "10.0.0.1:80": false, "127.0.0.1:8080": false, "[2001:db8::1]:443": false,
		"169.254.0.1:80": true, "[::ffff:169.254.0.1]:80": true, "[fe80::1%eth0]:80": true, "0.0.0.0:80": true, "224.0.0.1:80": true,
	} {
		if err := refuseLinkLocal(address); (err != nil) != refused {
			t.Errorf("%s gives %v", address, err)
		}
	}
}
