-- The keys of one shard of a zone's click records. The script is this file, ranking.lua,
-- targets.lua and records.lua, in that order. ARGV[1] names a command, and the comment
-- on each command lists its other arguments.
local totals = KEYS[1]   -- sorted set: user, scored by minus the clicks, so that ties sort by name
local rejected = KEYS[2] -- hash: user -> rejections
local minutes = KEYS[3]  -- sorted set: "minute clicks rejections" of all users, scored by the minute
local rows = KEYS[4]     -- the number of fields in all the minutes' hashes
local last_seq = KEYS[5] -- the number of the writer's last batch
local active = KEYS[6]   -- hash: user -> the last few minutes in which they have a row, each followed by a space
local state = KEYS[7]    -- hash: the shard's sums and counters, each explained where it is used
-- KEYS[8] to KEYS[10] are in ranking.lua, and KEYS[11] to KEYS[15] in targets.lua.

-- Then come any number of keys whose names end in a number:
local minute_keys = {}  -- by minute, a hash: user -> "clicks rejections"
local target_keys = {}  -- by minute, the counts of its targets, as in targets.lua
local journal_keys = {} -- a list of parts of the journal, each a string of entries that only Go reads
local given_minutes = {} -- the minutes that have these keys, in their order

local call, format, match = redis.call, string.format, string.match
for k = 16, #KEYS do
  local kind, number = match(KEYS[k], '(%a+):(%d+)$')
  number = tonumber(number)
  if kind == 'part' then
    journal_keys[#journal_keys + 1] = KEYS[k]
  elseif kind == 'counts' then
    target_keys[number] = KEYS[k]
  else
    minute_keys[number] = KEYS[k]
    given_minutes[#given_minutes + 1] = number
  end
end

local OVERFLOW = '(overflow)'
local commands = {}

-- counts_of returns the clicks and rejections at the end of a value, or zeros if there is none.
local function counts_of(text)
  local clicks, rejections = match(text or '0 0', '(%-?%d+) (%-?%d+)$')
  return tonumber(clicks), tonumber(rejections)
end

-- whole writes a number as Redis takes it. Redis itself is slow at that.
local function whole(number) return format('%d', number) end

-- counter returns a number in the state.
local function counter(field) return tonumber(call('HGET', state, field) or 0) end

-- go_on_if_full lets a script write even to a full Redis, which refuses only a first write that may need memory.
local function go_on_if_full() call('HDEL', state, '') end

-- drop_minutes drops the minutes given as keys, oldest first, until it has dropped the number of rows that is
-- the command's argument. drop returns a minute's rows. If it returns nil, that minute must stay, and is returned.
local function drop_minutes(drop)
  local left = tonumber(ARGV[2])
  for _, minute in ipairs(given_minutes) do
    local dropped = drop(minute)
    if not dropped then
      return { minute }
    elseif dropped >= left then
      break
    end
    left = left - dropped
  end
  return {}
end

local function total_of(user)
  return -(call('ZSCORE', totals, user) or 0), tonumber(call('HGET', rejected, user) or 0)
end

-- sum_of_minute returns the counts of all users in a minute.
local function sum_of_minute(minute) return counts_of(call('ZRANGE', minutes, minute, minute, 'BYSCORE')[1]) end

