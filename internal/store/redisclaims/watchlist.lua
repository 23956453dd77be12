-- The watchlist: the attempts that are stuck or may become so, and the nodes that report them.
--
-- KEYS[k]      sorted set: each attempt, scored by a time at which its claim is over
-- KEYS[k + 1]  sorted set: each node, scored by when it counts as dead. It also has SEARCH while
--              a node walks through all claims, scored likewise, and SEARCHED once one has begun.
--
-- Params:  the verb, and for a beat the name of a node.
-- Attempt: a claim's id (32 bytes) and its owner (8).
local SEARCH, SEARCHED = 'search', 'searched'
local ATTEMPT_BYTES, SECOND = 40, 1000000
-- A node that has not reported for this long counts as dead.
local SILENCE = 3 * SECOND

local function parse(packed) return { verb = sub(packed, 1, 1), node = sub(packed, 2) } end

local function whole(number) return string.format('%d', math.floor(number)) end

-- Removes what is over. It comes before any other write, since a full Redis lets a
-- script write if its first write frees memory.
local function prune(k) call('ZREMRANGEBYSCORE', KEYS[k], '-inf', whole(now)) end

-- Whether some claims may have gone unreported: those of a dead node or an earlier release.
local function needs_search(k)
  return call('ZCOUNT', KEYS[k + 1], '-inf', whole(now)) > 0 or not call('ZSCORE', KEYS[k + 1], SEARCHED)
end

local verbs = {}

-- Update takes attempts, each followed by a double: how long its claim lasts, or 0 to remove it.
-- A score has a second to spare, so that an attempt which is reported again keeps its place.
function verbs.u(k, _, arg)
  prune(k)
  for position = 1, #arg, ATTEMPT_BYTES + 8 do
    local attempt, left = unpack_at('<c40d', arg, position)
    if left == 0 then
      call('ZREM', KEYS[k], attempt)
    elseif tonumber(call('ZSCORE', KEYS[k], attempt) or 0) < now + left then
      call('ZADD', KEYS[k], whole(now + left + SECOND), attempt)
    end
  end
  return ''
end

-- Beat says that a node is alive. The arg is its part in the search: 's' for searching,
-- 'f' for finished, or '-' for none. The reply is 's' if the node is to begin a search.
function verbs.b(k, node, part)
  local nodes, deadline, reply = KEYS[k + 1], whole(now + SILENCE), '-'
  prune(k)
  if part == 'f' then
    call('ZREM', nodes, SEARCH)
  elseif part == 's' then
    call('ZADD', nodes, deadline, SEARCH)
  elseif needs_search(k) and tonumber(call('ZSCORE', nodes, SEARCH) or 0) <= now then
    call('ZREMRANGEBYSCORE', nodes, '-inf', whole(now))
    call('ZADD', nodes, deadline, SEARCH, '+inf', SEARCHED)
    reply = 's'
  end
  call('ZADD', nodes, deadline, node)
  return reply
end

-- Quit takes off a node that has reported all its claims.
function verbs.q(k, node)
  call('ZREM', KEYS[k + 1], node)
  return ''
end

-- List takes a score and a count. It returns a byte that is 1 if a search is due or under way,
-- then the attempts of that score and as many further ones, each followed by its score.
function verbs.l(k, _, arg)
  local score, count = unpack_at('<dd', arg)
  local from = whole(math.max(score, now))
  count = count + call('ZCOUNT', KEYS[k], from, from)
  local found = call('ZRANGEBYSCORE', KEYS[k], from, '+inf', 'WITHSCORES', 'LIMIT', '0', whole(count))
  local incomplete = needs_search(k) or call('ZSCORE', KEYS[k + 1], SEARCH)
  local parts = { string.char(incomplete and 1 or 0) }
  for i = 1, #found, 2 do
    parts[#parts + 1] = pack('<c40d', found[i], tonumber(found[i + 1]))
  end
  return table.concat(parts)
end

local function run(params, arg, k) return verbs[params.verb](k, params.node, arg) end
