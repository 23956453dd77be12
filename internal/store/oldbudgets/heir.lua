-- Says who has inherited an old name. The first to ask does.
-- Argument: the name of the budget that asks. Reply: the name of the heir.
local function parse(packed) return packed end

local function run(_, candidate, k)
  local heir = call('GET', KEYS[k])
  if heir then
    return heir
  end
  call('SET', KEYS[k], candidate)
  return candidate
end
