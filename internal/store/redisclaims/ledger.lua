-- The ledger: queues of notes about claims, each queue oldest first.
--
-- KEYS[k]      sorted set: each queue's name, scored by when its first note is due
-- KEYS[k + 1]  sorted set: each queue's name, scored by the bytes in its notes, and their TOTAL
-- KEYS[k + 2]  list: the queue that the params name
--
-- Params: the verb, and a queue's name.
-- Note:   a claim's id (32 bytes), and as doubles when the note is due and the response's bytes.
--         Push takes the time as counted from now.
local TOTAL, NOTE_BYTES = 'total', 48

local function parse(packed) return { verb = sub(packed, 1, 1), name = sub(packed, 2) } end

local function whole(number) return string.format('%d', math.floor(number)) end

local function bytes_of(k, name) return tonumber(call('ZSCORE', KEYS[k + 1], name) or 0) end

local function add_bytes(k, name, bytes)
  if tonumber(call('ZINCRBY', KEYS[k + 1], whole(bytes), name)) <= 0 then
    call('ZREM', KEYS[k + 1], name)
  end
end

-- Brings the sorted sets up to date after a queue has gained or lost bytes.
local function index(k, name, bytes)
  local first = call('LINDEX', KEYS[k + 2], '0')
  if first then
    call('ZADD', KEYS[k], whole((unpack_at('<d', first, 33))), name)
  else
    call('ZREM', KEYS[k], name)
    bytes = -bytes_of(k, name)
  end
  if bytes ~= 0 then
    add_bytes(k, name, bytes)
    add_bytes(k, TOTAL, bytes)
  end
end

local verbs = {}

-- Push appends the notes of the arg.
function verbs.p(k, name, arg)
  call('ZREM', KEYS[k], name) -- a full Redis lets a script write if its first write frees memory
  local notes, sum = {}, 0
  for position = 1, #arg, NOTE_BYTES do
    local id, due, bytes = unpack_at('<c32dd', arg, position)
    notes[#notes + 1] = pack('<c32dd', id, now + due, bytes)
    sum = sum + bytes
  end
  call('RPUSH', KEYS[k + 2], (table.unpack or unpack)(notes))
  index(k, name, sum)
  return ''
end

-- Head returns the time, and as many of the first notes as the arg says, as they are stored.
function verbs.h(k, _, arg)
  return pack('<d', now) .. table.concat(call('LRANGE', KEYS[k + 2], '0', whole(unpack_at('<d', arg) - 1)))
end

-- Remove takes the notes of the arg off the front, unless another node has done so already.
function verbs.r(k, name, arg)
  local notes = arg or ''
  local count, sum = #notes / NOTE_BYTES, 0
  if count > 0 and call('LINDEX', KEYS[k + 2], '0') == sub(notes, 1, NOTE_BYTES) then
    for position = 1, #notes, NOTE_BYTES do
      sum = sum + unpack_at('<d', notes, position + 40)
    end
  else
    count = 0
  end
  call('LTRIM', KEYS[k + 2], whole(count), '-1')
  index(k, name, -sum)
  return ''
end

-- Returns the members of a sorted set as lines of "score name", after a line with a number.
local function lines(number, members, offset)
  local parts = { whole(number) }
  for i = 1, #members, 2 do
    if members[i] ~= TOTAL then
      parts[#parts + 1] = whole(members[i + 1] - offset) .. ' ' .. members[i]
    end
  end
  return table.concat(parts, '\n')
end

-- Earliest lists the total, and the queues that are due first with the time until then.
function verbs.e(k, _, arg)
  local last = whole(unpack_at('<d', arg) - 1)
  return lines(bytes_of(k, TOTAL), call('ZRANGE', KEYS[k], '0', last, 'WITHSCORES'), now)
end

-- Largest lists the total, and the queues that hold most with their bytes.
function verbs.l(k, _, arg)
  local last = whole((unpack_at('<d', arg)))
  return lines(bytes_of(k, TOTAL), call('ZREVRANGE', KEYS[k + 1], '0', last, 'WITHSCORES'), 0)
end

local function run(params, arg, k) return verbs[params.verb](k, params.name, arg) end
