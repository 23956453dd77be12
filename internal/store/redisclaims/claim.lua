-- One step in the life of a claim. Package entry holds the same rules for the other stores.
--
-- Params: the verb; a flag, which is the outcome's state or says to retry an unknown one;
--         whether the claim is keyed; whether its client may have a new one;
--         the lease; and the TTL, or how long to keep the outcome.
-- Arg:    the owner (8 bytes), the proof (32), and the response or, if the claim is open, its label.
-- Value:  a header of the state (1), the end of the lease (8) and the end of the guard (8),
--         followed by the arg. A settled claim's lease ends when it has lingered.
-- Reply:  one byte of flags if the step wrote the value or found no room, and then the owner of an
--         unknown claim that it replaced. Otherwise the value,
--         with the state and the time left in its header, and cut off after 4096 bytes.
local NONE, RUNNING, DONE, UNKNOWN, RELEASED = 0, 1, 2, 3, 4
local CLAIM, RENEW, SETTLE, FORGET, CONFIRM = 'c', 'r', 's', 'f', 'd'
local WRITTEN, NEWLY_PINNED, SERVER_FULL = 1, 2, 4
local LINGER = 5000000

-- Whether the server has refused a write of this run for lack of memory.
local full = false

-- A keyed claim that guards its id is pinned on a server that may evict: it gets no
-- expiry, so it has no lifetime here, and the ledger has it deleted when its time is over.
local function parse(packed)
  local verb, flag, keyed, admitted, lease, span = unpack_at('<c1BBBdd', packed)
  local step = { verb = verb, admitted = admitted == 1, retry_unknown = flag == 1, header = false, lifetime = false }
  local guards, life = span > 0, lease + span
  if verb == SETTLE then
    step.header = pack('<Bdd', flag, now + LINGER, now + span)
    guards = guards and flag ~= RELEASED
    life = math.max(LINGER, span)
  else
    step.header = pack('<Bdd', RUNNING, now + lease, now + life)
  end
  if not (may_evict_expiring and keyed == 1 and guards) then
    step.lifetime = lifetime(life)
  end
  return step
end

-- Runs SET, with further options if given. Returns whether it wrote, and notes a full server.
local function set(key, value, life, ...)
  local reply
  if life then
    reply = redis.pcall('SET', key, value, 'PX', life, ...)
  else
    reply = redis.pcall('SET', key, value, ...)
  end
  if reply and reply.err then
    if not string.find(reply.err, 'OOM') then
      error(reply)
    end
    full = true
    return false
  end
  return reply
end

-- Writes a value, and returns the flags. A full server gets it without its response, so that
-- it takes no more room than the one it replaces. Redis lets a script that has deleted a key
-- finish its writes; `full` keeps the later steps of this run from making use of that.
local function write(key, value, life)
  local flags = WRITTEN
  if not life and call('PTTL', key) ~= -1 then
    flags = flags + NEWLY_PINNED
  end
  if full or not set(key, value, life) then
    call('DEL', key)
    assert(set(key, sub(value, 1, 57), life), 'OOM: Redis is full')
    flags = flags + SERVER_FULL
  end
  return string.char(flags)
end

-- Writes a running claim for an id that has no value. Returns the flags, or nil if it did not.
local function create(key, step, arg)
  if step.admitted and not full and set(key, step.header .. arg, step.lifetime, 'NX') then
    return string.char(step.lifetime and WRITTEN or WRITTEN + NEWLY_PINNED)
  end
end

local function run(step, arg, k)
  local key, verb = KEYS[k], step.verb
  -- Most claims are for a new id, and need only this.
  local created = verb == CLAIM and create(key, step, arg)
  if created then
    return created
  end

  local value = call('GETRANGE', key, '0', '4095')
  local stored, lease_end, guard_end, owner = NONE, 0, 0, nil
  if value ~= '' then
    stored, lease_end, guard_end, owner = unpack_at('<Bddc8', value)
    if now >= lease_end and now >= guard_end then
      stored = NONE
    end
  end
  local mine = stored ~= NONE and owner == sub(arg, 1, 8)
  local state = (stored == RUNNING and now >= lease_end) and UNKNOWN or stored
  local left = (stored ~= RELEASED and guard_end > now) and guard_end - now or 0

  local may_write = (verb == CLAIM or verb == RENEW or verb == SETTLE)
    and (stored == NONE or (mine and stored == RUNNING))
  if verb == CLAIM and not mine then
    local same_proof = sub(value, 26, 57) == sub(arg, 9, 40)
    may_write = left == 0 or (step.retry_unknown and state == UNKNOWN and same_proof)
  end
  if may_write and value == '' and verb ~= SETTLE then -- only an outcome is stored at any price
    return create(key, step, arg) or string.char(full and SERVER_FULL or 0)
  elseif may_write then
    local replaced = (state == UNKNOWN and not mine) and owner or ''
    return write(key, step.header .. arg, step.lifetime) .. replaced
  elseif verb == FORGET and left > 0 then
    -- The value outlasts the lease, so that its owner's next renewal finds it.
    lease_end = math.max(lease_end, now + LINGER)
    return write(key, pack('<Bdd', RELEASED, lease_end, now) .. sub(value, 18, 57), lifetime(lease_end - now))
  elseif verb == CONFIRM and mine and state == UNKNOWN and left > 0 then
    local life = call('PTTL', key) ~= -1 and lifetime(math.max(left, LINGER)) -- a pinned claim stays so
    return write(key, pack('<Bdd', DONE, now + LINGER, guard_end) .. sub(value, 18, 57), life)
  end
  return pack('<Bdd', state, left, 0) .. sub(value, 18)
end
