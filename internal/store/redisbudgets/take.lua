-- Decides on a request, and charges it if it passes. The arg is its ticket, if it needs one.
-- The reply has the fields of limiter.Decision: verdict, window, wait, remaining, reset, charged at.
-- If the log was written anew, its bytes and lifetime follow. The reply is empty if the request
-- needs a new log, and its client may have none.

-- Builds the reply, as of the given time. It describes the window that would refuse the same
-- cost for longest or, if none would, the one that has least left.
local function reply(verdict, wait, charged_at, log, total, request, time)
  local count, cost = (#log - 24) / 16, request.cost > 0 and request.cost or 1
  local tightest, least, reset, longest = 0, 0, 0, 0
  for i = 1, #request do
    local window = request[i]
    local used, first = held_in(window, log, total, time)
    local remaining, expiry, blocked = window.limit - used, first and first + window.period - time or 0, 0
    if remaining < cost then
      remaining = math.max(remaining, 0)
      blocked = fits_at(log, count, total, window, cost) - time
      expiry = blocked
    end
    if i == 1 or blocked > longest or (longest == 0 and remaining < least) then
      tightest, least, reset, longest = i, remaining, expiry, blocked
    end
  end
  return pack('<BBdddd', verdict, tightest, wait, least, reset, charged_at)
end

-- Removes a set's expired tickets, and counts the rest.
local function count_tickets(key)
  call('ZREMRANGEBYSCORE', key, '-inf', string.format('%d', now))
  return call('ZCARD', key)
end

-- calendar.lua may add that a calendar has no room for the cost, and that it knows the user.
local function run(request, ticket, k, calendar_is_full, is_known)
  local OVER_LIMIT, PASS, NEWLY_BANNED, BANNED, BUSY, UNSETTLED, ALLOTTED = 0, 1, 2, 3, 4, 5, 6
  local GRACE = 500000 -- how long after its end an allotment is waited for
  local key, cost, longest = KEYS[k], request.cost, request.longest
  local log = call('GET', key) or EMPTY
  if log == EMPTY and not request.admitted and not is_known then
    return ''
  end
  local count = (#log - 24) / 16
  local ban_end, expiry = unpack_at('<dd', log)
  local last, total = unpack_at('<dd', log, 16 * count + 9)
  last = count > 0 and last or 0
  local allotted_until = -ban_end

  -- Look at each window. The request fits in all of them from the time `at`. The tightest would
  -- have `least` left, and its first charge was at `since`. No window holds a charge before `oldest`.
  local at, oldest, tightest, least, since = now, nil, nil, nil, nil
  for i = 1, #request do
    local window, used, first = request[i], nil, nil
    used, first, oldest = held_in(window, log, total, now)
    local left = window.limit - cost - used
    if left < 0 then
      at = math.max(at, fits_at(log, count, total, window, cost))
    end
    if i == 1 or left < least then
      tightest, least, since = i, left, first
    end
  end

  -- Refuse a request that is banned, would wait too long, or finds no slot.
  local wait = at - now
  if ban_end > now then
    return reply(BANNED, math.max(wait, ban_end - now), 0, log, total, request, now)
  elseif wait > request.delay or calendar_is_full then
    local verdict = OVER_LIMIT
    if allotted_until + GRACE > now then
      verdict = ALLOTTED
    elseif ticket and count_tickets(KEYS[k + 2]) > 0 then
      verdict = UNSETTLED
    elseif request.ban > 0 then
      verdict, wait, ban_end = NEWLY_BANNED, math.max(wait, request.ban), now + request.ban
    end
    if ban_end > now or last + longest > expiry then -- the windows may have been made longer
      expiry = math.max(expiry, ban_end, last + longest)
      call('SET', key, pack('<dd', ban_end, expiry) .. sub(log, 17), 'PX', lifetime(expiry - now))
    end
    return reply(verdict, wait, 0, log, total, request, now)
  elseif request.slots > 0 and count_tickets(KEYS[k + 1]) >= request.slots then
    return reply(BUSY, 0, 0, log, total, request, now)
  end

  -- The request passes.
  if request.slots > 0 then
    put_ticket(KEYS[k + 1], ticket)
  end
  if request.provisional then
    put_ticket(KEYS[k + 2], ticket)
  end
  if last > at then -- it must not overtake a request that is being delayed
    at, wait = last, last > allotted_until and math.min(last - now, request.delay) or wait
  end
  if cost == 0 or longest == 0 then
    return reply(PASS, wait, at, log, total, request, now + wait)
  end

  -- Charge it. The log keeps its first `kept` bytes, and will then have `held` live charges.
  -- A charge in the same grain of time as the last one replaces it.
  local grain, kept, held = request[1].grain, #log, count - oldest + 2
  if oldest <= count and last - last % grain == at - at % grain then
    kept, held, since = kept - 16, held - 1, since ~= last and since
  end
  total = total + cost
  local charge = pack('<dd', at, total)
  -- Building a long string is slow in Lua, so a busy user's log is mostly just added to. It is
  -- written anew, without what has expired, only to last longer or to be compacted.
  local crowded = (held >= 160 * #request and held % 32 == 0) or total > 2 ^ 52
  local written = ''
  if crowded or at + longest > expiry or oldest > 32 then
    local charges = sub(log, 16 * oldest + 1, kept)
    if crowded then
      charges, total = compact(charges .. charge, request)
      charge, least = '', -1 -- what was found above no longer holds
    end
    expiry = at + longest + (held > 1 and longest / 4 or 0)
    log = pack('<dd', ban_end < 0 and ban_end or 0, expiry) .. charges .. charge
    charge = nil
    written = pack('<dd', #log, expiry - now)
    call('SET', key, log, 'PX', lifetime(expiry - now))
  elseif kept == #log then
    call('APPEND', key, charge)
  else
    call('SETRANGE', key, string.format('%d', kept), charge)
  end

  if at == now and least >= cost then -- the usual case, which needs no second search
    return pack('<BBdddd', PASS, tightest, 0, least, (since or now) + request[tightest].period - now, now) .. written
  end
  log = charge and sub(log, 1, kept) .. charge or log
  return reply(PASS, wait, at, log, total, request, now + wait) .. written
end
