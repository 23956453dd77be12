-- The counts of targets are in sorted sets whose scores are all zero, so that they sort by their
-- members: "user NUL target NUL clicks rejections". The empty user has the sums of all users.
-- There is one such set for all time, and one for each minute.
local target_totals = KEYS[11]
local target_users = KEYS[12]   -- sorted set: "target NUL user" for each of those totals
local origins = KEYS[13]        -- hash: target -> "user's share, space, address's share" of who brought it in
local origin_counts = KEYS[14]  -- hash: "u" or "a" and a share -> the number of targets that it brought in
local target_minutes = KEYS[15] -- sorted set: the minutes that have a set, scored by themselves
-- A share is a bucket that users or addresses are hashed into, as in records.Origin. Go fills in the bounds.
local MAX_TARGETS, OPEN_TO_ALL, MAX_OF_ADDRESS, MAX_OF_USER = --[[bounds]]
-- The most members that one run moves, since Redis serves no one else meanwhile.
local moves_left = 1000

-- starting_with returns the members of a set whose first parts are those of start. It takes a LIMIT too.
local function starting_with(key, start, ...)
  return call('ZRANGEBYLEX', key, '[' .. start .. '\0', '(' .. start .. '\1', ...)
end

-- parse returns the target and the counts of a member.
local function parse(member)
  local first = string.find(member, '\0', 1, true)
  local second = string.find(member, '\0', first + 1, true)
  return string.sub(member, first + 1, second - 1), counts_of(string.sub(member, second + 1))
end

local function count_origin(origin, n)
  local user_share, address_share = counts_of(origin)
  call('HINCRBY', origin_counts, 'u' .. whole(user_share), n)
  call('HINCRBY', origin_counts, 'a' .. whole(address_share), n)
end

-- admit reports whether a target has a place, and gives it one if its origin may bring it in.
-- The rule is that of records.Origins.
local function admit(target, origin)
  if call('HEXISTS', origins, target) == 1 then
    return true
  end
  local user_share, address_share = counts_of(origin)
  local held = call('HMGET', origin_counts, 'u' .. whole(user_share), 'a' .. whole(address_share))
  local used, by_user, by_address = call('HLEN', origins) + 1, (held[1] or 0) + 1, (held[2] or 0) + 1
  local fits = used <= OPEN_TO_ALL or used <= MAX_TARGETS and by_address <= MAX_OF_ADDRESS
  if not fits or by_user > MAX_OF_USER then
    return false
  end
  call('HSET', origins, target, origin)
  count_origin(origin, 1)
  return true
end

local function free_place(target)
  local origin = call('HGET', origins, target)
  if origin then
    call('HDEL', origins, target)
    count_origin(origin, -1)
  end
end

-- add_to_set adds to the counts of a user and target, and keeps no member for zeros.
-- It returns by how much the number of members has changed.
local function add_to_set(key, user, target, clicks, rejections)
  local start = user .. '\0' .. target
  local old, change = starting_with(key, start)[1], 0
  if old then
    local _, old_clicks, old_rejections = parse(old)
    clicks, rejections = clicks + old_clicks, rejections + old_rejections
    change = -call('ZREM', key, old)
  end
  if clicks ~= 0 or rejections ~= 0 then
    change = change + call('ZADD', key, 0, start .. '\0' .. format('%d %d', clicks, rejections))
  end
  return change
end

-- add_to_target adds to the counts of a user, or of all, and a target: in a minute, or of all time if minute is nil.
local function add_to_target(minute, user, target, clicks, rejections)
  local change = add_to_set(target_keys[minute] or target_totals, user, target, clicks, rejections)
  if change == 0 then
    return
  elseif minute then
    call('HINCRBY', state, 'target_rows', change)
    call('ZADD', target_minutes, whole(minute), whole(minute))
  elseif user == '' and change < 0 then
    free_place(target) -- its only user was erased, and it may name them, as /profile/ann does
  elseif user ~= '' and change < 0 then
    call('ZREM', target_users, target .. '\0' .. user)
  elseif user ~= '' then
    call('ZADD', target_users, 0, target .. '\0' .. user)
  end
end

local function move_set(minute, user, heir)
  for _, member in ipairs(starting_with(target_keys[minute] or target_totals, user, 'LIMIT', 0, moves_left)) do
    local target, clicks, rejections = parse(member)
    local direction = heir and 1 or -1
    add_to_target(minute, user, target, -clicks, -rejections)
    add_to_target(minute, heir or '', target, direction * clicks, direction * rejections)
    moves_left = moves_left - 1
  end
end

-- move_targets takes away a user's counts of all targets, of all time and in some minutes. It gives them to
-- an heir, or if that is nil takes them out of the sums of all users. It returns false if a further run must go on.
local function move_targets(user, own_minutes, heir)
  move_set(nil, user, heir)
  for _, minute in ipairs(own_minutes) do
    move_set(minute, user, heir)
  end
  return moves_left > 0
end

-- sum_of_totals returns the counts of all users. Every write adds to the state's "clicks" and
-- "rejected", but an earlier release did not, so they are worked out once. That takes a step for
-- each distinct number of clicks, of which there are far fewer than users.
local function sum_of_totals()
  if counter('is_summed') == 1 then
    return counter('clicks'), counter('rejected')
  end
  local clicks, rejections = 0, 0
  local score = call('ZRANGE', totals, 0, 0, 'WITHSCORES')[2]
  if not score then
    return 0, 0
  end
  while score do
    clicks = clicks - score * call('ZCOUNT', totals, score, score)
    score = call('ZRANGEBYSCORE', totals, '(' .. score, '+inf', 'WITHSCORES', 'LIMIT', 0, 1)[2]
  end
  for _, n in ipairs(call('HVALS', rejected)) do
    rejections = rejections + n
  end
  go_on_if_full()
  call('HSET', state, 'is_summed', 1, 'clicks', whole(clicks), 'rejected', whole(rejections))
  return clicks, rejections
end

-- targets reads the counts of the user who is its argument, or of all if that is empty: those in the
-- minutes given as keys, or of all time without any. It stops early after MEMBERS_AT_ONCE. It returns
-- the number of minutes that it has read, the clicks and rejections of all requests, and the members.
function commands.targets()
  local MEMBERS_AT_ONCE = 5000
  local user, reply = ARGV[2], { 0, 0, 0 }
  local function read(key, clicks, rejections)
    reply[2], reply[3] = reply[2] + clicks, reply[3] + rejections
    for _, member in ipairs(starting_with(key, user)) do
      reply[#reply + 1] = member
    end
  end
  if #given_minutes == 0 and user == '' then
    read(target_totals, sum_of_totals())
  elseif #given_minutes == 0 then
    read(target_totals, total_of(user))
  end
  while reply[1] < #given_minutes and #reply < MEMBERS_AT_ONCE do
    reply[1] = reply[1] + 1
    local minute = given_minutes[reply[1]]
    if user == '' then
      read(target_keys[minute], sum_of_minute(minute))
    else
      read(target_keys[minute], counts_of(call('HGET', minute_keys[minute], user)))
    end
  end
  return { whole(reply[1]), format('%d %d', reply[2], reply[3]), table.concat(reply, '\0', 4) }
end

-- prune_targets is drop_minutes for the counts of targets.
function commands.prune_targets()
  return drop_minutes(function(minute)
    local members = call('ZCARD', target_keys[minute])
    call('UNLINK', target_keys[minute])
    call('ZREM', target_minutes, whole(minute))
    call('HINCRBY', state, 'target_rows', whole(-members))
    return members
  end)
end

-- drop_targets removes the totals of the targets that are its arguments.
function commands.drop_targets()
  go_on_if_full()
  for i = 2, #ARGV do
    local target = ARGV[i]
    local users = starting_with(target_users, target)
    users[#users + 1] = target .. '\0' -- the sum of all users
    for _, member in ipairs(users) do
      local start = string.sub(member, #target + 2) .. '\0' .. target
      call('ZREMRANGEBYLEX', target_totals, '[' .. start .. '\0', '(' .. start .. '\1')
      call('ZREM', target_users, member)
    end
    free_place(target)
  end
  return {}
end

