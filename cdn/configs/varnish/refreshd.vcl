# What the refreshd agent needs from Varnish. Include it before your own subroutines.
import std;

acl refreshd_agents {
    "127.0.0.1";
    "::1";
}

# The agent serves test pages here while it checks the set-up (canary_listen).
backend refreshd_canary {
    .host = "127.0.0.1:6092";
}

sub vcl_recv {
    # One spelling for each host, or a purge would miss the others.
    if (req.http.Host) {
        set req.http.Host = regsub(std.tolower(req.http.Host), ":(80|443)?$", "");
        set req.http.Host = regsub(req.http.Host, "\.(:[0-9]+)?$", "\1");
    }
    set req.http.Refreshd-Host = req.http.Host;
    set req.http.Refreshd-Url = req.url;

    # The address alone is not enough: behind a TLS terminator on this machine, every client comes from loopback.
    if (local.socket == "refreshd" && remote.ip ~ refreshd_agents) {
        call refreshd_command;
    } else if (req.method ~ "^(PURGE|BAN|FLUSH)$" || req.http.Host ~ "(^|\.)refreshd\.invalid$") {
        return (synth(403));
    }
}

sub refreshd_command {
    if (req.method == "PURGE") {
        return (purge);
    }
    # Bans name only obj.*, so that the ban lurker can work them off in the background.
    if (req.method == "BAN") {
        if (std.ban("obj.http.Refreshd-Host == " + req.http.Host + " && obj.http.Refreshd-Url ~ " + req.http.Refreshd-Pattern)) {
            return (synth(1200, "Banned"));
        }
        return (synth(400, std.ban_error()));
    }
    if (req.method == "FLUSH") {
        if (std.ban("obj.status != 0")) {
            return (synth(1200, "Flushed"));
        }
        return (synth(500, std.ban_error()));
    }
    if (req.http.Host == "refreshd.invalid") {
        return (synth(1200, "OK"));
    }
    if (req.http.Host == "canary.refreshd.invalid") {
        set req.backend_hint = refreshd_canary;
    }
}

sub vcl_purge {
    return (synth(1200, "Purged"));
}

sub vcl_synth {
    # 1200 goes out as 200. The mark tells the agent that this cache answered, not something behind it.
    if (resp.status == 1200) {
        set resp.http.Refreshd-Cache = "varnish";
        return (deliver);
    }
}

sub vcl_backend_response {
    set beresp.http.Refreshd-Host = bereq.http.Refreshd-Host;
    set beresp.http.Refreshd-Url = bereq.http.Refreshd-Url;
}

sub vcl_deliver {
    unset resp.http.Refreshd-Host;
    unset resp.http.Refreshd-Url;
    if (obj.hits > 0) {
        set resp.http.X-Cache = "HIT";
    } else {
        set resp.http.X-Cache = "MISS";
    }
}
