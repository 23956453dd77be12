-- Follows take.lua, manage.lua or overrun.lua, and adds the windows with a calendar to it.
--
-- KEYS[k + 3] is the budget's counters. The reply starts with those, and then with the key's
-- lifetime if it is new, or else zero. The other script's reply follows.
local run_sliding = run

local function run(request, arg, k)
  local TAKE, OVERRUN, SETTLE, PASS, REFUNDS_BYTE = 't', 'o', 's', 1, 17
  local key = KEYS[k + 3]
  local stored = call('GET', key)
  local text = stored or NO_COUNTERS
  local counters = decode(text)
  local is_full = request.verb == TAKE and charge(counters, request, request.cost)
  local answer = run_sliding(request, arg, k, is_full, stored)

  local new_lifetime = 0
  if request.verb == OVERRUN then
    overrun(counters, request)
  end
  if request.verb == OVERRUN or (request.verb == TAKE and string.byte(answer) == PASS) then
    local time = time_to_pay(counters, request)
    text, new_lifetime = encode(counters), stored and 0 or time
    call('SET', key, text, 'PX', lifetime(time))
  elseif request.verb == SETTLE and stored and string.byte(arg, REFUNDS_BYTE) == 1 then
    take_back(counters, request, request.cost)
    call('SET', key, encode(counters), 'KEEPTTL')
  end
  return text .. pack('<d', new_lifetime) .. answer
end
