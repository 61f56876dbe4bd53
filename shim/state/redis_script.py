"""What runs inside the server: each operation of State as one atomic step.

ARGV[1] names the operation. None gives nil, which stands for a lost link, and every key gets an expiry.

A server that restarts may have kept all of its data, an older snapshot, or nothing. A replica's copy may be
stale too. The clock says which is newer: it is a hash that is saved and lost with the rest of the data.

    looked   when a replica last brought its copy up to date
    server   the server's name, which a restart changes
    kept     what `looked` was when this server started, or 0
    pauses   the time of the copy that the pauses were last restored from

`changed` is the set of names that were paused or resumed since this server started, and of the counters
whose reset was made good. No copy overrules those.
"""

SCRIPT = b"""
local KEEP = 14 * 24 * 3600
local op, key = ARGV[1], KEYS[1]

local function get(key) return tonumber(redis.call('GET', key) or 0) end

local function clock(key, field) return tonumber(redis.call('HGET', key, field) or 0) end

local function add(key, amount)
  local total = redis.call('INCRBY', key, amount)
  redis.call('EXPIRE', key, KEEP)
  return total
end

-- KEYS: the pauses, then each budget. ARGV: each budget's limit and cost, then the names.
-- Gives the place of the spent budget or 0, each budget's total, and the names that are paused.
if op == 'admit' then
  local spent, totals, paused = 0, {}, {}
  for i = 2 * #KEYS, #ARGV do
    if redis.call('SISMEMBER', key, ARGV[i]) == 1 then paused[#paused + 1] = ARGV[i] end
  end
  for i = #KEYS - 1, 1, -1 do
    if get(KEYS[i + 1]) >= tonumber(ARGV[2 * i]) then spent = i end
  end
  for i = 1, #KEYS - 1 do
    totals[i] = add(KEYS[i + 1], spent + #paused == 0 and ARGV[2 * i + 1] or 0)
  end
  return {spent, totals, paused}

elseif op == 'add' then
  return add(key, ARGV[2])

elseif op == 'get' then
  return get(key)

-- For the next three, KEYS[2] is the streak's claim.
elseif op == 'strike' then
  local streak = add(key, 1)
  if streak >= tonumber(ARGV[2]) then redis.call('SET', KEYS[2], 1, 'PX', ARGV[3]) end
  return streak

elseif op == 'take' then
  local streak = get(key)
  if streak > 0 then redis.call('DEL', key, KEYS[2]) end
  return streak

elseif op == 'claim' then
  return redis.call('SET', KEYS[2], 1, 'NX', 'PX', ARGV[2]) and 1 or 0

elseif op == 'recent' then
  return table.concat(redis.call('LRANGE', key, 0, -1), ' ')

elseif op == 'remember' then
  redis.call('RPUSH', key, ARGV[2])
  redis.call('LTRIM', key, -ARGV[3], -1)
  return redis.call('EXPIRE', key, KEEP)

-- KEYS: the pauses and `changed`.
elseif op == 'pause' or op == 'resume' then
  redis.call(op == 'pause' and 'SADD' or 'SREM', key, ARGV[2])
  redis.call('SADD', KEYS[2], ARGV[2])
  redis.call('EXPIRE', KEYS[2], KEEP)
  return redis.call('EXPIRE', key, KEEP)

-- KEYS: the clock, the pauses, then counters. The first ARGV[2] of all these are kept from expiring.
-- Gives the time in microseconds, the pauses, and the counters' totals on one line.
elseif op == 'look' then
  local time = redis.call('TIME')
  local now = time[1] .. string.format('%06d', time[2])
  redis.call('HSET', key, 'looked', now)
  for i = 1, tonumber(ARGV[2]) do redis.call('EXPIRE', KEYS[i], KEEP) end
  local totals = {}
  for i = 3, #KEYS do totals[i - 2] = redis.call('GET', KEYS[i]) or '0' end
  return {now, redis.call('SMEMBERS', KEYS[2]), table.concat(totals, ' ')}

-- A replica's first word on a connection. KEYS: the clock and `changed`. ARGV: the server's name.
elseif op == 'meet' then
  if redis.call('HGET', key, 'server') ~= ARGV[2] then
    local kept = redis.call('HGET', key, 'looked') or 0
    redis.call('HSET', key, 'server', ARGV[2], 'kept', kept, 'pauses', kept)
    redis.call('DEL', KEYS[2])
  end
  return redis.call('EXPIRE', key, KEEP)

-- KEYS: the pauses, `changed` and the clock. ARGV: the time of a copy, and its pauses.
elseif op == 'restore' then
  if tonumber(ARGV[2]) > clock(KEYS[3], 'pauses') then
    redis.call('HSET', KEYS[3], 'pauses', ARGV[2])
    redis.call('SINTERSTORE', key, key, KEYS[2])
    for i = 3, #ARGV do
      if redis.call('SISMEMBER', KEYS[2], ARGV[i]) == 0 then redis.call('SADD', key, ARGV[i]) end
    end
  end
  return redis.call('EXPIRE', key, KEEP)

-- After an outage. KEYS: a counter, `changed` and the clock. ARGV: whether to reset it, a floor for it and an
-- amount to add; then a copy's time, its total, and when it last saw the counter fall.
elseif op == 'merge' then
  local floor, kept = ARGV[3], clock(KEYS[3], 'kept')
  if tonumber(ARGV[5]) > kept and tonumber(ARGV[6]) > tonumber(floor) then floor = ARGV[6] end
  if kept > 0 and tonumber(ARGV[7]) > kept and redis.call('SADD', KEYS[2], key) == 1 then
    redis.call('DEL', key)
    redis.call('EXPIRE', KEYS[2], KEEP)
  end
  if ARGV[2] == '1' then redis.call('DEL', key) end
  if get(key) < tonumber(floor) then redis.call('SET', key, floor) end
  if ARGV[4] == '0' and get(key) == 0 then return 0 end
  return add(key, ARGV[4])
end
"""
