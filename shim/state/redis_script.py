"""What runs inside the server: each operation of State as one atomic step.

ARGV[1] names the operation. None gives nil, which stands for a lost link, and every key gets an expiry.
"""

SCRIPT = b"""
local KEEP = 14 * 24 * 3600
local op, key = ARGV[1], KEYS[1]

local function get(key) return tonumber(redis.call('GET', key) or 0) end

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

elseif op == 'pause' or op == 'resume' then
  redis.call(op == 'pause' and 'SADD' or 'SREM', key, ARGV[2])
  return redis.call('EXPIRE', key, KEEP)

-- Gives the pauses and the other keys' totals, and keeps them all from expiring.
elseif op == 'look' then
  local totals = {}
  for i = 1, #KEYS do
    redis.call('EXPIRE', KEYS[i], KEEP)
    if i > 1 then totals[i - 1] = get(KEYS[i]) end
  end
  return {redis.call('SMEMBERS', key), totals}

-- After an outage. ARGV: whether to reset the counter, a floor for it, and an amount to add.
elseif op == 'merge' then
  if ARGV[2] == '1' then redis.call('DEL', key) end
  if get(key) < tonumber(ARGV[3]) then redis.call('SET', key, ARGV[3]) end
  return add(key, ARGV[4])
end
"""
