-- Charges what a request has cost beyond its estimate, as limiter.Adjuster says. The request's
-- cost is that overrun, and the arg starts with its ticket.

-- Returns when the last of a cost fits, if each window takes up to its limit at a time.
local function carried_to(log, request, cost)
  local MAX_CARRY = 366 * 86400 * 1000000
  local count = (#log - 24) / 16
  local last, total = unpack_at('<dd', log, #log - 15)
  local in_log = total - unpack_at('<d', log, 17)
  local earliest = count > 0 and math.max(now, last) or now
  local at = earliest
  for i = 1, #request do
    local window, start = request[i], earliest
    local whole_windows = math.floor((cost - 1) / window.limit)
    local part = cost - whole_windows * window.limit
    if in_log + part > window.limit then
      start = math.max(start, fits_at(log, count, total, window, part))
    end
    at = math.max(at, start + whole_windows * window.period)
  end
  return math.max(earliest, math.min(at, now + MAX_CARRY))
end

local function run(request, arg, k)
  if request.provisional then
    call('ZREM', KEYS[k + 2], sub(arg, 1, 8))
  end
  if #request == 0 then
    return ''
  end

  local log = call('GET', KEYS[k]) or EMPTY
  local total = unpack_at('<d', log, #log - 7)
  local fits_now, piece, oldest = request.cost, request[1].limit, nil
  for i = 1, #request do
    local window, used, _ = request[i], nil, nil
    used, _, oldest = held_in(window, log, total, now)
    fits_now = math.min(fits_now, math.max(0, window.limit - used))
    piece = math.min(piece, window.limit)
  end
  log = sub(log, 1, 16) .. sub(log, 16 * oldest + 1)

  -- Up to three charges: what fits now, the whole pieces of the rest, and what is then left.
  local rest = request.cost - fits_now
  for _, cost in ipairs({ fits_now, rest - rest % piece, rest % piece }) do
    if cost > 0 then
      log = with_charge(log, request, carried_to(log, request, cost), cost)
    end
  end
  save(KEYS[k], log, request, 0)
  return ''
end
