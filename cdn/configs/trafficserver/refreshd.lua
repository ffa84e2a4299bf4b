-- What the refreshd agent needs from Traffic Server.

-- The address alone is not enough: behind a TLS terminator on this machine, every client comes from loopback.
local agent_port = 6091

-- An unmapped host gets 404 like an absent object, but never comes this far, and so gets no mark.
local function describe_purge()
    ts.ctx.mark = true
    -- regex_revalidate matches the URL as it is now, after remapping, so the agent writes its rules for that.
    ts.ctx.url = ts.client_request.get_url()
    ts.ctx.max_ttl = ts.http.config_int_get(TS_LUA_CONFIG_HTTP_CACHE_GUARANTEED_MAX_LIFETIME)
    return 0
end

local function note_hit()
    ts.ctx.hit = ts.http.get_cache_lookup_status() == TS_LUA_CACHE_LOOKUP_HIT_FRESH
    return 0
end

local function read_response()
    ts.ctx.mark, ts.ctx.hit = nil, nil
    -- regex_revalidate takes Date for the time of storing. With an origin's fast clock an old copy would escape a
    -- rule, and with a parent's old Date a new copy would be fetched again on every request.
    ts.server_response.header['Date'] = os.date('!%a, %d %b %Y %H:%M:%S GMT')
    return 0
end

local function send_response()
    -- The mark tells the agent that this cache answered, not something behind it.
    if ts.ctx.mark then
        ts.client_response.header['Refreshd-Cache'] = 'trafficserver'
        ts.client_response.header['Refreshd-Url'] = ts.ctx.url
        ts.client_response.header['Refreshd-Max-Ttl'] = ts.ctx.max_ttl
        -- A restart brings back recently purged objects. The agent sees this change, and purges them again.
        ts.client_response.header['Refreshd-Run'] = ts.process.uuid()
    end
    ts.client_response.header['X-Cache'] = ts.ctx.hit and 'HIT' or 'MISS'
    return 0
end

function do_global_read_request()
    -- One spelling for each host, or a purge would miss the others.
    local given = ts.client_request.header['Host'] or ''
    local host = given:lower():gsub(':80$', ''):gsub(':443$', ''):gsub('%.$', ''):gsub('%.(:%d+)$', '%1')
    if host ~= given then
        ts.client_request.header['Host'] = host
    end

    local purge = ts.client_request.get_method() == 'PURGE'
    if ts.client_request.client_addr.get_incoming_port() ~= agent_port then
        if purge or host == 'refreshd.invalid' or host == 'canary.refreshd.invalid' then
            ts.http.set_resp(403, 'Forbidden\n')
            return 0
        end
    elseif purge then
        ts.hook(TS_LUA_HOOK_POST_REMAP, describe_purge)
    elseif host == 'refreshd.invalid' then
        ts.ctx.mark = true
        ts.http.set_resp(200, 'OK\n')
    end
    ts.hook(TS_LUA_HOOK_CACHE_LOOKUP_COMPLETE, note_hit)
    ts.hook(TS_LUA_HOOK_READ_RESPONSE_HDR, read_response)
    ts.hook(TS_LUA_HOOK_SEND_RESPONSE_HDR, send_response)
    return 0
end
