-- Hands out and takes back allotments. An allotment is a part of a budget that one node spends
-- by itself, until the allotment's end. It is charged whole when it is handed out, and at the time
-- of its end, so that none of it counts from earlier than it is spent. What is left is refunded.
--
-- KEYS[k + 1] lists the allotments that are out, in doubles but for the tickets:
--
--   recall's end | ticket 1 | end | size | ticket 2 | end | size ...
--
-- The list counts only while the log says that allotments are out. So what a reset has
-- forgotten is not refunded from later charges. KEYS[k + 2] is the budget's counters.

-- How long an allotment can still be given back after its end.
local KEPT = 10000000

-- Refunds what is left of the allotments that a node gives back. Returns the entries of the
-- list that stay, and the latest end among them.
local function refund_unspent(budget, list, request, given_back)
  local spent_of = {}
  for position = 1, #given_back, 16 do
    local ticket, spent = unpack_at('<c8d', given_back, position)
    spent_of[ticket] = spent
  end
  local entries, latest = '', 0
  for position = 9, #list, 24 do
    local ticket, ends_at, size = unpack_at('<c8dd', list, position)
    if spent_of[ticket] then
      local unspent = size - spent_of[ticket]
      budget.log = with_refund(budget.log, request, ends_at, unspent)
      take_back(budget.counters, request, unspent)
    elseif ends_at + KEPT > now then
      entries, latest = entries .. sub(list, position, position + 23), math.max(latest, ends_at)
    end
  end
  return entries, latest
end

-- Returns the end of a new allotment. It is the end of a grain, so no merge moves it, and within
-- 1/64 of each window. So a unit that is spent at once counts no longer than a merged charge may.
local function end_of_allotment(request, max_life)
  local ends_at = now + max_life
  for i = 1, #request do
    local latest = now + math.floor(request[i].period / 64)
    ends_at = math.min(ends_at, latest - latest % request[i].grain - 1)
  end
  return ends_at
end

-- Returns the window that has least left, what that is, and for a sliding one the time until there
-- is more. A calendar has nothing left if its counter is of another period.
local function tightest_window(budget, request)
  local log = budget.log
  local total = unpack_at('<d', log, #log - 7)
  local tightest, least, reset = 0, math.huge, 0
  for i = 1, #request do
    local window = request[i]
    local used, first = held_in(window, log, total, now)
    local left = window.limit - used
    if left < least then
      tightest, least, reset = i, left, (first or now) + window.period - now
    end
  end
  for i, window in ipairs(request.calendar) do
    local counter = budget.counters[window.unit]
    local left = counter.period == window.period and window.limit - counter.used or 0
    if left < least then
      tightest, least, reset = #request + i, left, 0
    end
  end
  return tightest, least, reset
end

-- Returns a budget's log and counters, or nil if it has been reset. Only a decision makes a new one.
local function read_budget(request, k)
  local log = call('GET', KEYS[k])
  local counters = #request.calendar == 0 and NO_COUNTERS or call('GET', KEYS[k + 2])
  if counters and (log or #request == 0) then
    return { log = log or EMPTY, counters = decode(counters) }
  end
end

-- Writes a budget, whose log then says until when allotments are out. For a calendar it must say
-- so for as long as they can come back, even if it holds no charge.
local function write_budget(budget, request, k, allotted_until)
  local has_calendar = #request.calendar > 0
  save(KEYS[k], pack('<d', 0 - allotted_until) .. sub(budget.log, 9), request, has_calendar and KEPT or 0)
  if has_calendar then
    call('SET', KEYS[k + 2], encode(budget.counters), 'KEEPTTL')
  end
end

-- The request's cost is the smallest allotment that is of use. The arg is the ticket of a new one,
-- the size that is wanted, the parts into which the room is cut to give the largest size, and the
-- longest life. Then come the ticket and the amount spent of each allotment that is given back.
-- The reply is empty, or the new allotment's size, end and life, and then the window that has
-- least left, what that was before, and the time until there is more.
local function renew(request, arg, k, list)
  local budget = read_budget(request, k)
  local ban_end = budget and unpack_at('<d', budget.log)
  if not budget or ban_end > now then
    return ''
  end
  local ticket, wanted, parts, max_life, position = unpack_at('<c8ddd', arg)
  local entries, latest = refund_unspent(budget, ban_end < 0 and list or '', request, sub(arg, position))

  local tightest, room, reset = tightest_window(budget, request)
  local size, ends_at = math.min(wanted, math.floor(room / parts)), end_of_allotment(request, max_life)
  local last = #budget.log > 24 and unpack_at('<d', budget.log, #budget.log - 15) or 0
  local is_recalled = unpack_at('<d', list) > now
  local answer = ''
  if size >= request.cost and ends_at > now and ends_at >= last and not is_recalled then
    if #request > 0 then
      budget.log = with_charge(budget.log, request, ends_at, size)
    end
    charge(budget.counters, request, size)
    entries, latest = entries .. pack('<c8dd', ticket, ends_at, size), math.max(latest, ends_at)
    answer = pack('<dddddd', size, ends_at, ends_at - now, tightest, room, reset)
  end
  write_budget(budget, request, k, latest)
  call('SET', KEYS[k + 1], sub(list, 1, 8) .. entries, 'PX', lifetime(KEPT))
  return answer
end

-- A recall stops new allotments for a while, so that those which are out come to an end.
local function run(request, arg, k)
  local RECALL, RECALL_TIME = 'c', 1000000
  local list = call('GET', KEYS[k + 1]) or pack('<d', 0)
  if request.verb ~= RECALL then
    return renew(request, arg, k, list)
  end
  call('SET', KEYS[k + 1], pack('<d', now + RECALL_TIME) .. sub(list, 9), 'PX', lifetime(KEPT))
  return ''
end
