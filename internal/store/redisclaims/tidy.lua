-- Frees memory that a claim no longer needs. The params are the verb; claim.lua describes
-- the value. The reply is a double: for SWEEP the time until a pinned claim can be deleted,
-- or 0 if there is none any more, and for DROP the bytes of the response.
local SWEEP, DONE = 's', 2

local function parse(verb) return verb end

-- Deletes a claim whose time is over.
local function sweep(key)
  local header = call('GETRANGE', key, '0', '16')
  if header == '' then
    return 0
  end
  local _, lease_end, guard_end = unpack_at('<Bdd', header)
  local left = math.max(lease_end, guard_end) - now
  if left <= 0 then
    call('DEL', key)
  end
  return call('PTTL', key) == -1 and left or 0
end

-- Cuts off a claim's response. DEL comes first, since a full Redis refuses a script
-- whose first write is a SET.
local function drop(key)
  local bytes = call('STRLEN', key) - 57
  if bytes <= 0 then
    return 0
  end
  local claim, millis = call('GETRANGE', key, '0', '56'), call('PTTL', key)
  if string.byte(claim) ~= DONE then -- the id was claimed anew, and the bytes are its label
    return 0
  end
  call('DEL', key)
  call('SET', key, claim)
  if millis >= 0 then
    call('PEXPIRE', key, string.format('%d', millis))
  end
  return bytes
end

local function run(verb, _, k)
  return pack('<d', verb == SWEEP and sweep(KEYS[k]) or drop(KEYS[k]))
end
