-- What the scripts of a budget share. Package memstore holds the same rules for one node.
--
-- KEYS[k] is the log of the budget's charges, a string of doubles:
--
--   ban's end | key's expiry | total | time of charge 1 | total | time of charge 2 | total ...
--
-- Each total is the sum of the costs so far, so the cost of a stretch of charges is the
-- difference of two totals. Byte 16 * i + 1 starts the total before charge i, and its time follows.
--
-- While allotments are out (see allot.lua), nobody is banned, and the place of the ban's end holds
-- the end of the latest one, negated. So a decision learns of them without a second key.
--
-- KEYS[k + 1] and KEYS[k + 2], where given, are sorted sets of the tickets that hold slots
-- and provisional charges, scored by their expiry. All times are in microseconds.
local EMPTY = '\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0'

-- Returns a request's params by name, and its sliding windows at 1, 2 and so on. The table is
-- made at its full size, since Redis runs this for every batch and growing one is slow.
local function parse(packed)
  local verb, provisional, admitted, count, cost, ban, delay, slots, position = unpack_at('<c1BBBdddd', packed)
  local request = { false, verb = verb, provisional = provisional == 1, admitted = admitted == 1,
    cost = cost, ban = ban, delay = delay, slots = slots, longest = 0 }
  for i = 1, count do
    local limit, period, grain = unpack_at('<ddd', packed, position + 24 * (i - 1))
    request[i] = { limit = limit, period = period, grain = grain }
    request.longest = period
  end
  return request
end

-- Finds the oldest of a log's charges that is later than time. Returns its index, its time
-- and the total before it, or only count + 1 if there is none. That charge is usually among
-- the first, so the search doubles its steps from the start before it bisects.
local function first_after(log, count, time)
  local low, high, middle, at, before = 1, count + 1, 1, nil, nil
  while low < high do
    local middle_before, middle_at = unpack_at('<dd', log, 16 * middle + 1)
    if middle_at > time then
      high, at, before = middle, middle_at, middle_before
    else
      low = middle + 1
    end
    middle = (low + high - (low + high) % 2) / 2
    if middle > 2 * low - 2 then
      middle = 2 * low - 2
    end
  end
  return low, at, before
end

-- Returns the cost that a window holds at a time, and the time and index of its oldest charge.
local function held_in(window, log, total, time)
  local oldest, first, before = first_after(log, (#log - 24) / 16, time - window.period)
  return total - (before or total), first, oldest
end

-- Returns the time at which enough charges have left a full window for cost to fit.
local function fits_at(log, count, total, window, cost)
  local needed, low, high = total + cost - window.limit, 2, count + 1
  while low < high do
    local middle = (low + high - (low + high) % 2) / 2
    if unpack_at('<d', log, 16 * middle + 1) >= needed then
      high = middle
    else
      low = middle + 1
    end
  end
  return unpack_at('<d', log, 16 * low - 7) + window.period
end

-- Shortens a log. Charges that have left the shorter windows merge, at the grain of the
-- shortest window that still holds them. The totals restart from zero, which keeps them
-- exact as doubles. It takes a log without its first 16 bytes, and returns one and its total.
local function compact(charges, request)
  local base, last, total = unpack_at('<ddd', charges)
  local parts, i = { pack('<d', 0) }, #request
  for position = 25, #charges, 16 do
    local at, after = unpack_at('<dd', charges, position)
    while i > 1 and at > now - request[i - 1].period do
      i = i - 1
    end
    if last <= now - request[i].period or last - last % request[i].grain ~= at - at % request[i].grain then
      parts[#parts + 1] = pack('<dd', last, total - base)
    end
    last, total = at, after
  end
  parts[#parts + 1] = pack('<dd', last, total - base)
  return table.concat(parts), total - base
end

-- Adds a ticket to a set, or extends its lease.
local function put_ticket(key, ticket)
  local LEASE = 10000000
  call('ZADD', key, string.format('%d', now + LEASE), ticket)
  call('PEXPIRE', key, lifetime(LEASE))
end
