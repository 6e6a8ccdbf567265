-- A namespace's purge stream, and the purges by tag or prefix that still matter.
--
-- A position is this server's time in microseconds, and each entry names the one before it. So a
-- reader notices every kind of gap: trimming, a failover that lost the tail, an emptied Redis.
--
-- Records from before `floor` are void. It rises when a mark has to be forgotten, and starts at the
-- present when the stream does, since earlier marks may have been lost.

local MAX_ENTRIES = 10000
local DAY = 86400000
-- A day longer than any record, and renewed when it is down to that.
local KEEP = 8 * DAY

local state, stream, marks = KEYS[1], KEYS[2], KEYS[3]
local time = redis.call('TIME')
local now = time[1] * 1e6 + time[2]

local function digits(number)
  return string.format('%.0f', number)
end

local function renew()
  for _, key in ipairs(KEYS) do
    redis.call('PEXPIRE', key, digits(KEEP + DAY))
  end
end

if redis.call('HEXISTS', state, 'head') == 0 then
  redis.call('DEL', stream, marks)
  redis.call('HSET', state, 'head', digits(now), 'floor', digits(now))
end
if redis.call('PTTL', state) < KEEP then
  renew()
end

local head, floor = unpack(redis.call('HMGET', state, 'head', 'floor'))
local operations = {}

function operations.append(max_marks, purges, ...)
  -- A first write that takes no memory lets the whole purge through when Redis is full.
  renew()
  local position = digits(math.max(head + 1, now))
  redis.call('XADD', stream, 'MAXLEN', '~', MAX_ENTRIES, position .. '-0', 'after', head, 'purges', purges)
  redis.call('HSET', state, 'head', position)
  for _, mark in ipairs({ ... }) do
    redis.call('ZADD', marks, position, mark)
    if redis.call('ZCARD', marks) > tonumber(max_marks) then
      redis.call('HSET', state, 'floor', digits(tonumber(redis.call('ZPOPMIN', marks)[2])))
    end
  end
  renew()
  return position
end

function operations.head()
  return head
end

function operations.read(after, count)
  local entries = {}
  if after ~= head then
    for index, entry in ipairs(redis.call('XRANGE', stream, after .. '-1', '+', 'COUNT', count)) do
      entries[index] = { string.match(entry[1], '%d+'), entry[2][2], entry[2][4] }
    end
  end
  return { head, floor, entries }
end

function operations.marks()
  return { head, floor, redis.call('ZRANGE', marks, 0, -1, 'WITHSCORES') }
end

function operations.report_feed(lag)
  redis.call('HSET', state, 'fed_at', digits(now), 'feed_lag', lag)
end

function operations.report_bootstrap()
  redis.call('HSET', state, 'bootstrapped_at', digits(now))
end

function operations.reports()
  return { digits(now), unpack(redis.call('HMGET', state, 'feed_lag', 'fed_at', 'bootstrapped_at')) }
end

return operations[ARGV[1]](unpack(ARGV, 2))
