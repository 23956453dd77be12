-- The recent ranking has each user's sums over the minutes from one on, which is called the edge.
-- To move the edge from 12:00 to 12:01, each row of 12:00 is subtracted. That may take many
-- steps, and meanwhile the state's "sign" is -1. After an upgrade the edge moves back instead:
-- each row of the minute before is added, and the sign is 1. At rest it is 0.
local recent = { KEYS[8], KEYS[9] } -- sorted sets: user, scored by minus the clicks, and by minus the rejections
local crossed = KEYS[10]            -- set: the users whose row in the edge has been subtracted or added
local SCAN_COUNT = 500

local stored = call('HMGET', state, 'edge', 'sign')
local edge, sign = tonumber(stored[1]), tonumber(stored[2]) or 0

local function save_edge(new_edge, new_sign)
  edge, sign = new_edge, new_sign
  call('HSET', state, 'edge', whole(edge), 'sign', sign, 'cursor', 0)
end

-- begin_ranking makes an empty one, which starts after all minutes that are stored, unless there is one.
local function begin_ranking()
  if not edge then
    local newest = call('ZRANGE', minutes, -1, -1)[1]
    save_edge(newest and match(newest, '%d+') + 1 or 0, 0)
  end
end

local function add_to_score(key, user, n)
  if n ~= 0 and user ~= OVERFLOW and tonumber(call('ZINCRBY', key, whole(-n), user)) == 0 then
    call('ZREM', key, user)
  end
end

local function add_to_scores(user, clicks, rejections)
  add_to_score(recent[1], user, clicks)
  add_to_score(recent[2], user, rejections)
end

-- cross lets a user's row in the edge leave or enter, unless it has. text is the row's value.
local function cross(user, text)
  if call('SADD', crossed, user) == 1 then
    local clicks, rejections = counts_of(text)
    add_to_scores(user, sign * clicks, sign * rejections)
  end
end

-- rank follows the change of a user's row by some counts. old is the row's value before.
local function rank(minute, user, old, clicks, rejections)
  if minute == edge and sign ~= 0 then
    cross(user, old)
  end
  if minute > edge or minute == edge and sign >= 0 then
    add_to_scores(user, clicks, rejections)
  end
end

-- slide takes a step towards the edge given as its argument. It returns the minute whose
-- key the next step needs, or -1 at the end.
function commands.slide()
  local from = ARGV[2]
  if edge == tonumber(from) and sign == 0 or not edge and call('EXISTS', totals) == 0 then
    return { -1 }
  end
  go_on_if_full()
  begin_ranking()
  if sign ~= 0 and minute_keys[edge] then
    local page = call('HSCAN', minute_keys[edge], call('HGET', state, 'cursor'), 'COUNT', SCAN_COUNT)
    for i = 1, #page[2], 2 do
      cross(page[2][i], page[2][i + 1])
    end
    call('HSET', state, 'cursor', page[1])
    if page[1] == '0' then
      call('UNLINK', crossed)
      save_edge(sign == 1 and edge or edge + 1, 0)
    end
  end
  if sign == 0 then
    local leaving = call('ZRANGEBYSCORE', minutes, whole(edge), '(' .. from, 'LIMIT', 0, 1)[1]
    local entering = call('ZREVRANGEBYSCORE', minutes, '(' .. whole(edge), from, 'LIMIT', 0, 1)[1]
    if not leaving and not entering then
      save_edge(tonumber(from), 0)
      return { -1 }
    end
    save_edge(tonumber(match(leaving or entering, '%d+')), leaving and -1 or 1)
  end
  return { edge }
end

-- leaders returns the first users of a recent ranking, each followed by their score. Its arguments
-- are the measure, the number of users, and a minute. It returns nil unless that one is covered.
function commands.leaders()
  if not edge or tonumber(ARGV[4]) < edge + math.abs(sign) then
    return call('EXISTS', totals) == 0 and {}
  end
  return call('ZRANGE', recent[ARGV[2] + 1], 0, whole(ARGV[3] - 1), 'WITHSCORES')
end

