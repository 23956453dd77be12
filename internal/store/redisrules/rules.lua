-- Reads and changes one zone's rules and its index of bans. The keys share a hash tag:
--
--   head      hash: the "generation", which is set with the first rule, and the latest "version"
--   values    hash: each entry's id and its value, which is empty for a removal
--   versions  sorted set: the ids, scored by the version of their last change
--   ends      sorted set: the ids, scored by their end
--   index     sorted set: the users with an automatic ban, scored by its end
--
-- Ends are microseconds since 1970. They stay text, since Lua would print them with too few digits.
-- ARGV[1] names one of the functions below, and the rest are its arguments.
local call = redis.call
local head, values, versions, ends, index = KEYS[1], KEYS[2], KEYS[3], KEYS[4], KEYS[5]
local verbs = {}

function verbs.put(id, value, ending, generation)
  -- A full Redis lets a script go on writing once it has deleted, so an operator can still act.
  if call('HDEL', values, id) == 0 and value == '' then
    return {}
  end
  call('HSETNX', head, 'generation', generation)
  call('HSET', values, id, value)
  call('ZADD', versions, call('HINCRBY', head, 'version', 1), id)
  call('ZADD', ends, ending, id)
  return {}
end

-- Returns the generation and the latest version, and then each entry's id, version and value.
function verbs.changes(after, count)
  local state = call('HMGET', head, 'generation', 'version')
  local reply = { state[1] or '', state[2] or '0' }
  if tonumber(reply[2]) <= tonumber(after) then
    return reply
  end
  for _, id in ipairs(call('ZRANGEBYSCORE', versions, '(' .. after, '+inf', 'LIMIT', 0, count)) do
    reply[#reply + 1] = id
    reply[#reply + 1] = tostring(call('ZSCORE', versions, id))
    reply[#reply + 1] = call('HGET', values, id) or ''
  end
  return reply
end

-- Takes the milliseconds until the last of the bans ends, and then each ban's end and user.
function verbs.index(lifetime, ...)
  call('ZADD', index, 'GT', ...)
  if call('PTTL', index) < tonumber(lifetime) then
    call('PEXPIRE', index, lifetime)
  end
  return {}
end

function verbs.unindex(user)
  call('ZREM', index, user)
  return {}
end

-- Returns users and the ends of their bans, latest first, from one end down to another. The
-- range starts at a score, so it includes the few earlier bans that end in the same microsecond.
function verbs.indexed(latest, now, count)
  local ties = call('ZCOUNT', index, latest, latest)
  return call('ZREVRANGEBYSCORE', index, latest, '(' .. now, 'WITHSCORES', 'LIMIT', 0, ties + count)
end

-- Returns the ids or users that it has removed from one of the sets, whichever are more.
function verbs.prune(before, count)
  local ids = call('ZRANGEBYSCORE', ends, '-inf', '(' .. before, 'LIMIT', 0, count)
  for _, id in ipairs(ids) do
    call('HDEL', values, id)
    call('ZREM', versions, id)
    call('ZREM', ends, id)
  end
  local users = call('ZRANGEBYSCORE', index, '-inf', '(' .. before, 'LIMIT', 0, count)
  for _, user in ipairs(users) do
    call('ZREM', index, user)
  end
  return #ids > #users and ids or users
end

local unpack = unpack or table.unpack -- Lua 5.4 has moved it
return verbs[ARGV[1]](unpack(ARGV, 2))
