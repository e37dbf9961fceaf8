-- One operation of the Store trait on the record at KEYS[1], which is a hash. Times are Unix
-- milliseconds on this server's clock, and the record's expiry is the key's.

local FORMAT = '1'
local key, operation, owner, lease, ttl = KEYS[1], ARGV[1], ARGV[2], tonumber(ARGV[3]), tonumber(ARGV[4])
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

local function whole(number) return string.format('%.0f', number) end
local function time(field) return field and #field < 16 and field:match('^%d+$') and tonumber(field) end

-- What is there but cannot be read is spent: its handler may have run.
local function read()
  local kind = redis.call('TYPE', key).ok
  if kind == 'none' then return nil end
  local fields = kind == 'hash'
      and redis.call('HMGET', key, 'format', 'state', 'owner', 'fingerprint', 'created_at', 'lease_until')
    or {}
  local created, lease_until = time(fields[5]), time(fields[6])
  local sound = fields[1] == FORMAT and fields[2] and fields[3] and #fields[3] == 16 and created and lease_until
  return {
    state = sound and fields[2] or 'spent',
    owner = fields[3] or '',
    fingerprint = fields[4] or '',
    age = math.max(now - (created or now), 0),
    lease_left = math.max((lease_until or now) - now, 0),
  }
end

local function describe(record)
  local outcome = record.state == 'completed' and redis.call('HGET', key, 'outcome')
  return { record.state, record.owner, record.fingerprint, outcome, record.age, record.lease_left, redis.call('PTTL', key) }
end

-- Out of memory, Redis refuses a script's first write or none, so no record is left without its expiry.
local function write(state, held_for, ...)
  -- `now` is rounded down, and a lease must not end here before it does for its owner.
  local lease_until = held_for > 0 and now + held_for + 1 or now
  redis.call('HSET', key, 'state', state, 'owner', owner, 'lease_until', whole(lease_until), ...)
  redis.call('PEXPIRE', key, whole(held_for + ttl))
end

-- How this server can lose a record, unless the last two arguments allow that: 1 if it may evict, 2 if it keeps no log, and 3 if
-- it does not say.
local function flaw()
  local function unless(is_allowed, section, field, safe, number)
    if is_allowed == '1' then return nil end
    local info = redis.pcall('INFO', section)
    local value = type(info) == 'string' and info:match('\n' .. field .. ':(%S+)')
    if value ~= safe then return value and number or 3 end
  end
  local found = unless(ARGV[#ARGV - 1], 'memory', 'maxmemory_policy', 'noeviction', 1)
    or unless(ARGV[#ARGV], 'persistence', 'aof_enabled', '1', 2)
  -- There is no record to delete. A replica fails here, so that the client looks for the primary.
  if found then redis.call('DEL', key) end
  return found
end

if operation == 'check' then return flaw() end

local record = read()
if operation == 'get' then return record and describe(record) end

local ours = record and record.owner == owner
if operation == 'reserve' then
  if not record then
    local found = flaw()
    if found then return found end
    write('reserved', lease, 'format', FORMAT, 'created_at', whole(now), 'fingerprint', ARGV[6],
      'tenant', ARGV[7], 'method', ARGV[8], 'idempotency_key', ARGV[9])
    return nil
  end
  local vacant = record.state == 'released' or (record.state == 'reserved' and record.lease_left == 0)
  -- Our own reservation is this same request, sent again because its answer was lost.
  if (vacant and record.owner == ARGV[5]) or (ours and record.state == 'reserved') then
    write('reserved', lease)
    return nil
  end
  return describe(record)
end

if not (ours and record.state == 'reserved') then
  return (ours and operation == 'complete' and record.state == 'completed') and 1 or 0
end
if operation == 'renew' then write('reserved', lease)
elseif operation == 'complete' then write('completed', 0, 'outcome', ARGV[5])
elseif operation == 'release' then write('released', 0)
elseif operation == 'free' then redis.call('DEL', key)
end
return 1
