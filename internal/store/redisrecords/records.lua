-- The totals and minutes of users, and the journal.

-- A value of active keeps this many bytes, which are eight minutes.
local ACTIVE_BYTES = 8 * 9
-- last_seq lasts far longer than a node goes on repeating a batch.
local WRITER_TTL = 30 * 24 * 3600
-- A part of the journal takes no more once it has this many bytes, and a merge reads about as many.
local PART_BYTES = 64 * 1024

-- add_to_minute adds to the sum of all users in a minute.
local function add_to_minute(minute, clicks, rejections)
  local old_clicks, old_rejections = sum_of_minute(minute)
  call('ZREMRANGEBYSCORE', minutes, minute, minute)
  call('ZADD', minutes, minute, format('%d %d %d', minute, old_clicks + clicks, old_rejections + rejections))
end

-- add_to_sum adds to the sum of all totals.
local function add_to_sum(clicks, rejections)
  call('HINCRBY', state, 'clicks', whole(clicks))
  call('HINCRBY', state, 'rejected', whole(rejections))
end

-- add_to_total adds to a user's total.
local function add_to_total(user, clicks, rejections)
  call('ZINCRBY', totals, whole(-clicks), user)
  if rejections ~= 0 then
    call('HINCRBY', rejected, user, whole(rejections))
  end
end

-- add_to_row adds to a user's row in a minute. It returns 1 if the row is new, else 0.
local function add_to_row(minute, user, clicks, rejections)
  local old = call('HGET', minute_keys[minute], user)
  rank(minute, user, old, clicks, rejections)
  if old then
    local old_clicks, old_rejections = counts_of(old)
    clicks, rejections = clicks + old_clicks, rejections + old_rejections
  end
  return call('HSET', minute_keys[minute], user, format('%d %d', clicks, rejections))
end

-- remove_total returns 1 if the user had a total, else 0.
local function remove_total(user)
  local removed = call('ZREM', totals, user)
  call('HDEL', rejected, user)
  call('HDEL', active, user)
  return removed
end

-- remove_row removes a user's row in a minute, and returns its counts, or nil.
local function remove_row(minute, user)
  local text = call('HGET', minute_keys[minute], user)
  if text then
    local clicks, rejections = counts_of(text)
    call('HDEL', minute_keys[minute], user)
    call('DECR', rows)
    rank(minute, user, text, -clicks, -rejections)
    return clicks, rejections
  end
end

-- size returns the fields of records.Size.
function commands.size()
  return {
    call('ZCARD', totals), tonumber(call('GET', rows) or 0),
    call('ZCARD', target_users), counter('target_rows'), call('HLEN', origins),
  }
end

-- apply adds rows to the records. ARGV[3] is the most totals. Then come six arguments for each row:
-- its user, minute, clicks, rejections, target, and the origin of that target.
-- It returns the requests that went to the overflow user, and the number of records.
local function apply()
  begin_ranking()
  local free = ARGV[3] - call('ZCARD', totals)
  local may_overflow, takes_targets = free < #ARGV / 6, free > call('ZCARD', target_users)
  local overflowed, new_rows, sums = 0, 0, {}
  for i = 4, #ARGV, 6 do
    local user, minute, target = ARGV[i], tonumber(ARGV[i + 1]), ARGV[i + 4]
    local clicks, rejections = tonumber(ARGV[i + 2]), tonumber(ARGV[i + 3])
    if may_overflow and not call('ZSCORE', totals, user) then
      if free > 0 then
        free = free - 1
      else
        user = OVERFLOW
        overflowed = overflowed + clicks + rejections
      end
    end
    add_to_total(user, clicks, rejections)
    if add_to_row(minute, user, clicks, rejections) == 1 then
      new_rows = new_rows + 1
      local list = (call('HGET', active, user) or '') .. ARGV[i + 1] .. ' '
      call('HSET', active, user, string.sub(list, -ACTIVE_BYTES))
    end
    if target ~= '' and takes_targets and (clicks ~= 0 or rejections ~= 0) and admit(target, ARGV[i + 5]) then
      for _, whose in ipairs({ user, '' }) do
        add_to_target(minute, whose, target, clicks, rejections)
        add_to_target(nil, whose, target, clicks, rejections)
      end
    end
    local sum = sums[minute] or { 0, 0 }
    sums[minute], sum[1], sum[2] = sum, sum[1] + clicks, sum[2] + rejections
  end
  for minute, sum in pairs(sums) do
    add_to_minute(minute, sum[1], sum[2])
    add_to_sum(sum[1], sum[2])
  end
  call('INCRBY', rows, new_rows)
  local size = commands.size()
  return { overflowed, size[1] + size[2] + size[3] + size[4] }
end

-- is_new reports whether the batch whose number is ARGV[2] has not been added yet, and notes that it now
-- has. A full Redis refuses only a script's first write, so a batch is never half applied.
local function is_new()
  if tonumber(call('GET', last_seq) or 0) >= tonumber(ARGV[2]) then
    return false
  end
  call('SET', last_seq, ARGV[2], 'EX', WRITER_TTL)
  return true
end

-- write applies a batch. Its arguments are the batch's number, and those of apply.
function commands.write() return is_new() and apply() or { 0, 0 } end

-- append adds a batch to the journal, and returns 1, or 0 if that is full. Its
-- arguments are the batch's number, and the entries for each part given as a key.
function commands.append()
  for _, key in ipairs(journal_keys) do
    if call('STRLEN', key) >= PART_BYTES then
      return { 0 }
    end
  end
  if is_new() then
    for i, key in ipairs(journal_keys) do
      call('APPEND', key, ARGV[2 + i])
    end
  end
  return { 1 }
end

-- journal returns the state's number of "merges", and then the first few of the parts given as keys.
function commands.journal()
  local reply, bytes = { whole(counter('merges')) }, 0
  while #reply <= #journal_keys and bytes < PART_BYTES do
    reply[#reply + 1] = call('GET', journal_keys[#reply]) or ''
    bytes = bytes + #reply[#reply]
  end
  return reply
end

-- merge applies the sums of what journal has returned, and cuts that from the parts given as keys. Its
-- arguments are the number of merges and then each part's length, joined by spaces, and those
-- of apply. It returns nothing if another merge has come in between.
function commands.merge()
  local next_number = string.gmatch(ARGV[2], '%d+')
  if tonumber(next_number()) ~= counter('merges') then
    return {}
  end
  for _, key in ipairs(journal_keys) do
    local rest = call('GETRANGE', key, next_number(), -1)
    call('DEL', key)
    if rest ~= '' then
      call('SET', key, rest)
    end
  end
  call('HINCRBY', state, 'merges', 1)
  return apply()
end

-- prune is drop_minutes for the rows of users. A minute stays until it has left the recent ranking.
function commands.prune()
  return drop_minutes(function(minute)
    if edge and minute >= edge then
      return nil
    end
    local fields = call('HLEN', minute_keys[minute])
    call('UNLINK', minute_keys[minute])
    call('DECRBY', rows, fields)
    call('ZREMRANGEBYSCORE', minutes, minute, minute)
    return fields
  end)
end

-- fold gives the totals and rows of users to the overflow user. Its arguments are the users,
-- and its keys their active minutes. It returns the number of users that it folded, which may be fewer.
function commands.fold()
  go_on_if_full()
  begin_ranking()
  local folded = 0
  for i = 2, #ARGV do
    local user, own_minutes, came_back = ARGV[i], {}, false
    for minute in string.gmatch(call('HGET', active, user) or '', '%d+') do
      own_minutes[#own_minutes + 1] = tonumber(minute)
      came_back = came_back or not minute_keys[tonumber(minute)] -- in a new minute, since the keys were chosen
    end
    local total_clicks, total_rejections = total_of(user)
    if not came_back and move_targets(user, own_minutes, OVERFLOW) and remove_total(user) == 1 then
      folded = folded + 1
      add_to_total(OVERFLOW, total_clicks, total_rejections)
      for _, minute in ipairs(own_minutes) do
        local clicks, rejections = remove_row(minute, user)
        if clicks then
          call('INCRBY', rows, add_to_row(minute, OVERFLOW, clicks, rejections))
        end
      end
    end
  end
  return { folded }
end

-- erase removes a user's totals, and their rows in the minutes given as keys. Its argument is the user.
-- It returns nothing, or 1 if it must run again.
function commands.erase()
  local user = ARGV[2]
  if call('EXISTS', totals) + call('EXISTS', minutes) == 0 then
    return {}
  end
  go_on_if_full()
  begin_ranking()
  if not move_targets(user, given_minutes, nil) then
    return { 1 }
  end
  local total_clicks, total_rejections = total_of(user)
  remove_total(user)
  add_to_sum(-total_clicks, -total_rejections)
  for _, minute in ipairs(given_minutes) do
    local clicks, rejections = remove_row(minute, user)
    if clicks then
      add_to_minute(minute, -clicks, -rejections)
    end
  end
  return {}
end

-- total returns a user's "clicks rejections", the writer's last batch number, and the
-- part of the journal given as a key. Its argument is the user.
function commands.total()
  local counts = format('%d %d', total_of(ARGV[2]))
  return { counts, call('GET', last_seq) or '0', call('GET', journal_keys[1]) or '' }
end

return commands[ARGV[1]]()
