# refreshd.lua confines PURGE further, to the agent's port.
ip_allow:
  - apply: in
    ip_addrs: [127.0.0.1, "::1"]
    action: deny
    methods: [CONNECT, PUSH, TRACE]
  - apply: in
    ip_addrs: [0/0, "::/0"]
    action: deny
    methods: [CONNECT, PUSH, TRACE, PURGE, DELETE]
