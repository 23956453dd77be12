-- The counters of the windows with a calendar. Package periods holds the same rules for one node.
--
-- A budget's counters are a string of doubles: the period, use and limit of the day, then of
-- the week, then of the month.
local NO_COUNTERS = string.rep('\0', 72)
local parse_sliding = parse

-- The windows with a calendar follow the sliding ones in the params.
local function parse(packed)
  local request = parse_sliding(packed)
  request[1] = request[1] or nil -- the place that was kept for a sliding window may be empty
  request.calendar = {}
  for position = 37 + 24 * #request, #packed, 40 do
    local unit, limit, period, length, max_carried = unpack_at('<ddddd', packed, position)
    table.insert(request.calendar,
      { unit = unit + 1, limit = limit, period = period, length = length, max_carried = max_carried })
  end
  return request
end

local function decode(text)
  local counters = {}
  for unit = 1, 3 do
    local period, used, limit = unpack_at('<ddd', text, 24 * unit - 23)
    counters[unit] = { period = period, used = used, limit = limit }
  end
  return counters
end

local function encode(counters)
  local parts = {}
  for unit, counter in ipairs(counters) do
    parts[unit] = pack('<ddd', counter.period, counter.used, counter.limit)
  end
  return table.concat(parts)
end

-- Brings a counter up to a period. Each period that has ended pays off one limit.
local function advance(counter, period)
  local ended = period - counter.period
  if ended > 0 then
    local left = counter.used - ended * counter.limit
    counter.period, counter.used, counter.limit = period, math.max(0, left), left > 0 and counter.limit or 0
  end
end

-- Adds a cost, and returns whether a window is then over its limit.
local function charge(counters, request, cost)
  local is_full = false
  for _, window in ipairs(request.calendar) do
    local counter = counters[window.unit]
    advance(counter, window.period)
    if counter.period > window.period + 1 then -- a wrong clock has put it there
      counter.period = window.period
    end
    counter.used, counter.limit = counter.used + cost, window.limit
    is_full = is_full or counter.used > window.limit
  end
  return is_full
end

local function overrun(counters, request)
  for _, window in ipairs(request.calendar) do
    local counter = counters[window.unit]
    advance(counter, window.period)
    counter.limit = math.max(counter.limit, window.limit)
    counter.used = math.min(counter.used + request.cost, (1 + window.max_carried) * counter.limit)
  end
end

local function take_back(counters, request, cost)
  for _, window in ipairs(request.calendar) do
    local counter = counters[window.unit]
    if counter.period == window.period then
      counter.used = math.max(0, counter.used - cost)
    end
  end
end

-- Returns a time by which the counters are paid off, wherever in its period the request is.
local function time_to_pay(counters, request)
  local time = 0
  for _, window in ipairs(request.calendar) do
    local counter = counters[window.unit]
    local periods = counter.used > counter.limit and math.ceil(counter.used / counter.limit) or 1
    time = math.max(time, (counter.period - window.period + periods) * window.length)
  end
  return time
end
