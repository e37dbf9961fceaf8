-- Counts one call against the limit whose state is KEYS[1], by the algorithms of counter.rs.
-- Answers {1, wait} to admit it and {0, wait} to refuse it. Times are whole microseconds on this
-- server's clock, which a Lua number holds exactly. A refused call writes nothing.

local clock = redis.call('TIME')
local now = clock[1] * 1000000 + clock[2]
local algorithm, requests, per = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])
local stored = redis.call('GET', KEYS[1])
local state = stored and cmsgpack.unpack(stored) or {}

-- The key expires soon after `idle`, when its absence would say the same.
local function admit(wait, new_state, idle)
  local ttl = string.format('%.0f', (idle - now) / 1000 + 1000)
  redis.call('SET', KEYS[1], cmsgpack.pack(new_state), 'PX', ttl)
  return { 1, wait }
end

if algorithm == 'fixed' then
  local ends, calls = state[1] or 0, state[2]
  if ends <= now then ends, calls = now + per, 0 end
  if calls >= requests then return { 0, ends - now } end
  return admit(0, { ends, calls + 1 }, ends)
end

if algorithm == 'sliding' then
  -- When the newest slice stops taking calls, then each slice's end and count.
  local live, calls = { state[1] }, 0
  for i = 2, #state, 2 do
    if state[i] > now then
      table.insert(live, state[i])
      table.insert(live, state[i + 1])
      calls = calls + state[i + 1]
    end
  end
  if calls >= requests then return { 0, live[2] - now } end
  if calls > 0 and now < live[1] then
    live[#live - 1], live[#live] = math.max(live[#live - 1], now + per), live[#live] + 1
  else
    live[1] = now + tonumber(ARGV[4])
    table.insert(live, now + per)
    table.insert(live, 1)
  end
  return admit(0, live, live[#live - 1])
end

-- The buckets. A span is whole microseconds and a rest in 1/requests of one, so no rate drifts.
local spacing, spacing_rest = tonumber(ARGV[4]), tonumber(ARGV[5])
local most, most_rest, max_wait = tonumber(ARGV[6]), tonumber(ARGV[7]), tonumber(ARGV[8])
local backlog, rest = (state[1] or 0) - now, state[2]
if backlog < 0 then backlog, rest = 0, 0 end

local wait = 0
if algorithm == 'leaky' then
  wait = backlog + (rest > 0 and 1 or 0)
  if wait > 0 and wait >= max_wait then return { 0, wait } end
end
local excess = backlog - most + (rest > most_rest and 1 or 0)
if excess > 0 then return { 0, excess } end

local due = now + backlog + spacing
rest = rest + spacing_rest
if rest >= requests then due, rest = due + 1, rest - requests end
return admit(wait, { due, rest }, due)
