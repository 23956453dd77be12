-- Settles or renews a request that passed, or inspects or resets a budget. The arg is the
-- request's ticket, the time of its charge, and whether to refund it and to free its slot.

local function refund(request, key, charged_at)
  local log = call('GET', key) or EMPTY
  local refunded = with_refund(log, request, charged_at, request.cost)
  if refunded ~= log then
    call('SET', key, refunded, 'KEEPTTL')
  end
end

-- Returns the time left of the ban and the slots in use, and then for each window what is
-- used and the time until there is more.
local function inspect(request, k)
  local log = call('GET', KEYS[k]) or EMPTY
  local ban_end, total = unpack_at('<d', log), unpack_at('<d', log, #log - 7)
  local in_flight = call('ZCOUNT', KEYS[k + 1], string.format('(%d', now), '+inf')
  local parts = { pack('<dd', math.max(0, ban_end - now), in_flight) }
  for i = 1, #request do
    local window, count = request[i], (#log - 24) / 16
    local used, first = held_in(window, log, total, now)
    local more_at = first and first + window.period or now
    if window.limit > 0 and used > window.limit then
      more_at = fits_at(log, count, total, window, 1)
    end
    parts[i + 1] = pack('<dd', used, more_at - now)
  end
  return table.concat(parts)
end

local function run(request, arg, k)
  local SETTLE, INSPECT, RESET = 's', 'i', 'x'
  if request.verb == INSPECT then
    return inspect(request, k)
  elseif request.verb == RESET then
    call('DEL', KEYS[k], KEYS[k + 3])
    return ''
  end

  local ticket, charged_at, refunds, leaves = unpack_at('<c8dBB', arg)
  if request.verb == SETTLE then
    if refunds == 1 then
      refund(request, KEYS[k], charged_at)
    end
    if request.provisional or request.slots > 0 then
      call('ZREM', KEYS[k + 2], ticket)
      if leaves == 1 then
        call('ZREM', KEYS[k + 1], ticket)
      end
    end
  else -- renew
    for i = k + 1, k + 2 do
      if call('ZSCORE', KEYS[i], ticket) then
        put_ticket(KEYS[i], ticket)
      end
    end
  end
  return ''
end
