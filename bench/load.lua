-- A script for wrk, in which 10,000 users take turns. Its arguments are:
--
--   1. a request, in which @user@ and @address@ stand for the user, and 16 # for a serial number
--   2. eight characters that set this run's serial numbers apart from those of other runs
--   3. how many times in a row each request is sent
--
-- wrk shares the machine with the server, so each user's request is put together beforehand.
local users, serial_mark = 10000, string.rep('#', 16)
local pieces, run, repeats, sent = {}, nil, nil, 0

local function split(text, separator)
  local parts = {}
  for part in (text .. separator):gmatch('(.-)' .. separator) do
    parts[#parts + 1] = part
  end
  return parts
end

function init(args)
  run, repeats = args[2], tonumber(args[3])
  local template = split(args[1], serial_mark)
  for user = 0, users - 1 do
    local values = {
      user = string.format('%06d', user),
      address = string.format('10.0.%d.%d', math.floor(user / 256), user % 256),
    }
    pieces[user] = {}
    for i, part in ipairs(template) do
      pieces[user][i] = part:gsub('@(%l+)@', values)
    end
  end
end

function request()
  local number = math.floor(sent / repeats)
  local parts = pieces[number * 7919 % users]
  sent = sent + 1
  if #parts == 1 then
    return parts[1]
  end
  return table.concat(parts, string.format('%s%08x', run, number))
end

function done(summary, latency)
  local errors = summary.errors
  io.write(string.format('result %d %d %d %d %d\n', summary.requests, errors.status,
    errors.connect + errors.read + errors.write + errors.timeout, summary.duration, latency:percentile(99)))
end
