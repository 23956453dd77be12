-- Changes to a log, for the scripts other than take.lua. That one has a faster way of its own.

-- Returns the log with one more charge. One in the same grain of time as the last replaces it.
local function with_charge(log, request, at, cost)
  local grain = request[1].grain
  local last, total = unpack_at('<dd', log, #log - 15)
  if #log > 24 and last - last % grain == at - at % grain then
    log = sub(log, 1, #log - 16)
  end
  return log .. pack('<dd', at, total + cost)
end

-- Returns the log with a cost taken back, and the totals after it lowered. A merge may have
-- moved the charge to a slightly later time.
local function with_refund(log, request, charged_at, cost)
  local count = (#log - 24) / 16
  local i, at, before = first_after(log, count, charged_at - 1)
  if not at or #request == 0 or at - charged_at > request.longest / 64 or charged_at <= now - request.longest then
    return log
  end
  local held = unpack_at('<d', log, 16 * i + 17) - before
  cost = math.min(cost, held)
  local parts = { sub(log, 1, 16 * i + 8) }
  for later = cost == held and i + 1 or i, count do
    local later_at, total = unpack_at('<dd', log, 16 * later + 9)
    parts[#parts + 1] = pack('<dd', later_at, total - cost)
  end
  return table.concat(parts)
end

-- Writes a log, without the charges that have left every window. Its key lasts for at least keep.
local function save(key, log, request, keep)
  local ban_end, expiry = unpack_at('<dd', log)
  local oldest = first_after(log, (#log - 24) / 16, now - request.longest)
  local charges = sub(log, 16 * oldest + 1)
  expiry = math.max(expiry, now + keep)
  if #charges > 8 and #request > 0 then
    local last, total = unpack_at('<dd', log, #log - 15)
    if (#charges - 8) / 16 >= 160 * #request or total > 2 ^ 52 then
      charges = compact(charges, request)
    end
    expiry = math.max(expiry, last + request.longest)
  end
  call('SET', key, pack('<dd', ban_end, expiry) .. charges, 'PX', lifetime(expiry - now))
end
