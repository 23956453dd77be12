-- Runs commands that read. KEYS[1] only leads the script to its shard, and each further key
-- belongs to one command. For each, ARGV has its name, its number of arguments, and those.
-- Each reply is a flat list of strings, with '' for a missing one.
local unpack = unpack or table.unpack -- Lua 5.4 has moved it
local replies, at = {}, 1
for k = 2, #KEYS do
  local last = at + 1 + ARGV[at + 1]
  local reply = redis.call(ARGV[at], KEYS[k], unpack(ARGV, at + 2, last))
  if type(reply) ~= 'table' then
    reply = { reply }
  elseif type(reply[2]) == 'table' then -- a scan's cursor and page; the cursor goes last
    table.insert(reply[2], reply[1])
    reply = reply[2]
  end
  for i = 1, #reply do
    reply[i] = tostring(reply[i] or '')
  end
  replies[k - 1], at = reply, last + 1
end
return replies
