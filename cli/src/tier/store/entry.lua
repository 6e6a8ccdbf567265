-- Everything about one URL lives in one hash, so each operation here is atomic.
--
--   r:<variant>  a sealed record; the variant of a pushed one is empty
--   p:<variant>  where its parts are, if it was too large for r:
--   a:<variant>  when the origin was asked for it
--   l:<variant>  the lease on fetching it: its end and its holder, who is `nobody` if none should wait
--   c:<slot>     when a hot copy was last made in that slot
--   vary         the Vary of the latest fill
--   version      the lowest version accepted, until version_until
--   purged       when it was last purged: fetches begun earlier are refused
--   soft         when it was last soft-purged
--   softened     the version of records that a soft purge has kept below `version`
--   revision     rises with every write
--
-- Times are microseconds on this server's clock. Versions have 20 digits and compare as text, since
-- Lua's numbers lose precision past 2^53.

local MAX_VARIANTS = 32
local MINUTE = 60e6
local MAX_FETCH = 5 * MINUTE

local key = KEYS[1]
local time = redis.call('TIME')
local now = time[1] * 1e6 + time[2]

local function digits(number)
  return string.format('%.0f', number)
end

local function get(field)
  return redis.call('HGET', key, field)
end

local function get_number(field)
  return tonumber(get(field)) or 0
end

local function keep_at_least(span)
  local millis = math.ceil(span / 1000)
  if redis.call('PTTL', key) < millis then
    redis.call('PEXPIRE', key, digits(millis))
  end
end

-- A write that changes nothing and takes no memory.
local function touch()
  redis.call('PEXPIRE', key, digits(math.max(redis.call('PTTL', key), 1000)))
end

local function min_version()
  return get_number('version_until') > now and get('version')
end

local function remember_version(version, span)
  local expiry = math.max(get_number('version_until'), now + span)
  redis.call('HSET', key, 'version', version, 'version_until', digits(expiry))
  keep_at_least(span)
end

-- What follows `prefix` in each field that starts with it.
local function names(prefix)
  local found = {}
  for _, field in ipairs(redis.call('HKEYS', key)) do
    if string.sub(field, 1, 2) == prefix then
      found[#found + 1] = string.sub(field, 3)
    end
  end
  return found
end

-- Parts live on other shards, so the caller deletes them.
local orphans = {}

local function drop(variant)
  orphans[#orphans + 1] = get('p:' .. variant) or nil
  redis.call('HDEL', key, 'r:' .. variant, 'p:' .. variant, 'a:' .. variant)
end

local function drop_all()
  for _, variant in ipairs(names('a:')) do
    drop(variant)
  end
  redis.call('HDEL', key, 'softened')
end

local function make_room()
  local variants = names('a:')
  if #variants >= MAX_VARIANTS then
    table.sort(variants, function(a, b)
      return get_number('a:' .. a) < get_number('a:' .. b)
    end)
    drop(variants[1])
  end
end

local function put(variant, asked, sealed, parts)
  redis.call('HSET', key, 'a:' .. variant, digits(asked), 'r:' .. variant, sealed)
  if parts ~= '' then
    redis.call('HSET', key, 'p:' .. variant, parts)
  end
end

local function lease_on(variant)
  local expiry, holder = string.match(get('l:' .. variant) or '', '(%d+) (%w+)')
  return (tonumber(expiry) or 0) > now and holder
end

local function grant(variant, holder, span)
  redis.call('HSET', key, 'l:' .. variant, digits(now + span) .. ' ' .. holder)
  keep_at_least(tonumber(span))
end

local function revise()
  redis.call('HSET', key, 'revision', digits(math.max(get_number('revision') + 1, now)))
  keep_at_least(MINUTE)
end

-- Ends a write, naming the hot copies that the caller must now void.
local function written(outcome)
  local copies = {}
  for _, slot in ipairs(names('c:')) do
    if get_number('c:' .. slot) + MINUTE > now then
      copies[#copies + 1] = slot
    else
      redis.call('HDEL', key, 'c:' .. slot)
    end
  end
  return { outcome, get('revision') or '0', copies, orphans }
end

-- The write that got there first may not be on a replica yet, and WAIT covers only a connection that
-- has written since.
local function refused()
  touch()
  return written('refused')
end

local operations = {}

function operations.read(variant, takes_pushed)
  if takes_pushed == '1' and get_number('a:') > get_number('a:' .. variant) then
    variant = ''
  end
  local held =
    redis.call('HMGET', key, 'revision', 'vary', 'soft', 'a:' .. variant, 'p:' .. variant, 'r:' .. variant)
  return { digits(now), min_version(), variant == '' and 1 or 0, unpack(held) }
end

-- `asked` is empty for a push, which is as new as this moment.
function operations.store(variant, version, asked, keep, vary, sealed, parts)
  local is_push = asked == ''
  asked = tonumber(asked) or now
  local floor = min_version()
  local is_newer = version ~= '' and (not floor or version > floor)
  local is_older = floor and version < floor
  local is_overtaken = asked <= get_number('purged')
    or asked + MAX_FETCH < now
    or (not is_newer and asked < get_number('a:' .. variant))
  if is_older or (is_overtaken and not is_push) then
    orphans[1] = parts ~= '' and parts or nil
    return refused()
  end

  -- A full Redis refuses a script only at its first write, and only if that write takes memory.
  revise()
  local outcome = 'stored'
  if is_newer or (is_push and version == '') then
    outcome = #names('a:') > 0 and 'replaced' or outcome
    drop_all()
  elseif version == '' and get('a:' .. variant) then
    outcome = 'replaced'
  end
  drop(variant)
  make_room()
  put(variant, asked, sealed, parts)
  if variant ~= '' then
    redis.call('HSET', key, 'vary', vary)
  end
  if version ~= '' then
    remember_version(version, math.max(tonumber(keep), MAX_FETCH))
  elseif is_push then
    redis.call('HSET', key, 'purged', digits(now - 1))
    keep_at_least(MAX_FETCH)
  end
  keep_at_least(tonumber(keep))
  return written(outcome)
end

function operations.purge(version, remember, soft)
  local floor = min_version()
  local held = floor and (get('softened') or floor)
  if version ~= '' and held and version <= held then
    return refused()
  end
  -- A first write that takes no memory lets the whole purge through when Redis is full.
  touch()
  for _, variant in ipairs(names('l:')) do
    redis.call('HDEL', key, 'l:' .. variant)
  end
  revise()
  if soft == '1' then
    redis.call('HSET', key, 'soft', digits(now), 'softened', held or '')
  else
    drop_all()
  end
  if version ~= '' then
    remember_version(floor and floor > version and floor or version, tonumber(remember))
  elseif soft ~= '1' then
    redis.call('HSET', key, 'purged', digits(now))
  end
  keep_at_least(MAX_FETCH)
  return written('replaced')
end

-- `revision` is the one that the caller read: after a write it should read again instead.
function operations.lease(variant, holder, span, revision)
  if get_number('revision') ~= tonumber(revision) then
    return 'changed'
  end
  local current = lease_on(variant)
  if current and current ~= holder then
    return current == 'nobody' and 'free' or 'busy'
  end
  local leases = names('l:')
  if #leases >= MAX_VARIANTS then
    for _, other in ipairs(leases) do
      if not lease_on(other) then
        redis.call('HDEL', key, 'l:' .. other)
      end
    end
    return 'free'
  end
  grant(variant, holder, span)
  return 'granted'
end

function operations.release(variant, holder, free_for)
  if lease_on(variant) == holder then
    redis.call('HDEL', key, 'l:' .. variant)
    if free_for ~= '0' then
      grant(variant, 'nobody', free_for)
    end
  end
end

-- The origin gave the holder something that cannot be stored, so it no longer stands behind what is.
function operations.discard(variant, holder)
  if lease_on(variant) == holder and (get('a:' .. variant) or get('a:')) then
    drop(variant)
    drop('')
    revise()
  end
  return written('replaced')
end

-- A copy is registered before it is made, so that no later write can miss it.
function operations.register_copy(slot, revision)
  if get_number('revision') ~= tonumber(revision) then
    return 0
  end
  redis.call('HSET', key, 'c:' .. slot, digits(now))
  keep_at_least(MINUTE)
  return 1
end

-- The rest run on a copy's own key.

function operations.void_copy(revision)
  touch()
  if get_number('revision') < tonumber(revision) then
    redis.call('DEL', key)
    redis.call('HSET', key, 'revision', revision)
    keep_at_least(MINUTE)
  end
end

function operations.make_copy(revision, span, variant, age, sealed, parts)
  if get_number('revision') > tonumber(revision) then
    return
  end
  if get_number('revision') < tonumber(revision) or get_number('copy_until') <= now then
    redis.call('HSET', key, 'revision', revision, 'copy_until', digits(now + span))
    drop_all()
  end
  put(variant, now - age, sealed, parts)
  keep_at_least(MINUTE)
end

function operations.read_copy(variant, takes_pushed)
  return get_number('copy_until') > now and operations.read(variant, takes_pushed)
end

return operations[ARGV[1]](unpack(ARGV, 2))
