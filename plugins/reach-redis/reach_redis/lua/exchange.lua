-- Make due keys ready, apply a batch's changes and hand out claims.
-- In:  the batch as MessagePack; the hint channel; the sender's name on it.
-- Out: {now, {change, guard, ...}, {{queue, key, {field, value, ...}}, ...}, drained, filled, next due or nil, forgot},
--      as in the core's `Reply`. Positions count from 0, and `forgot` is 1 or 0.
-- It also publishes at most one hint, and leaves the owner's receipt, from which the same batch is answered if it comes
-- again. A receipt is these values as MessagePack, one after another:
--      number, time, {change, guard, ...}, {queue, key, ...}, filled, forgot.

local batch, channel, sender = cmsgpack.unpack(ARGV[1]), ARGV[2], ARGV[3]
local owner, number, lease, changes, wants = unpack(batch)
local token = owner .. ':' .. text(number)
local now, now_text = clock()
local MAX_DUE_KEYS = 1000 -- any others become ready in the next batch

local function next_due()
  return call('ZRANGE', DELAYED, '0', '0', 'WITHSCORES')[2] or false
end

local function extend_lease()
  call('ZADD', LEASES, 'GT', now + lease, owner)
end

local function draft_due_keys()
  local due = next_due()
  if not due or tonumber(due) > now then return end
  local keys = call('ZRANGEBYSCORE', DELAYED, '-inf', now, 'LIMIT', '0', MAX_DUE_KEYS)
  for position, queue in ipairs(get_fields(PLACES, keys)) do
    if queue then operations.Enqueue(queue, keys[position], 0) end
  end
end

-- Returns the refusals, and the topics of the other changes as a set.
local function draft_changes()
  local refused, topics = {}, {}
  for position = 1, #changes do
    local change = changes[position]
    local its_guards, its_operations, its_topics = change[1], change[2], change[3]
    local failed = first_failed(its_guards)
    if failed then
      add_pair(refused, position - 1, failed - 1)
    else
      apply(its_operations)
      for _, topic in ipairs(its_topics) do topics[topic] = true end
    end
  end
  return refused, topics
end

-- The names in a set as a list, less those in the optional set `except`.
local function names(set, except)
  local list = {}
  for name in pairs(set) do
    if not (except and except[name]) then list[#list + 1] = name end
  end
  return list
end

local function publish(topics, filled)
  for _, queue in ipairs(filled) do topics[queue] = true end
  if not next(topics) then return end
  -- Each listener also subscribes to a channel named after itself. If the sender is the only listener, nothing is sent.
  local _, listeners, _, own_listeners = unpack(call('PUBSUB', 'NUMSUB', channel, channel .. ':' .. sender))
  if listeners > own_listeners then call('PUBLISH', channel, sender .. ' ' .. table.concat(names(topics), ' ')) end
end

-- Answer a repeated batch from its receipt, with those of its claims that still stand.
local function answer_again(receipt)
  local _number, _time, refused, claimed, filled, forgot = cmsgpack.unpack(receipt)
  local claims = {}
  for position = 1, #claimed, 2 do
    local queue, key = claimed[position], claimed[position + 1]
    if get(key, LEASE) == token then claims[#claims + 1] = {queue, key, call('HGETALL', PREFIX .. key)} end
  end
  if #claims > 0 then extend_lease() end
  return {now_text, refused, claims, {}, filled, next_due(), forgot or 0}
end

local function write_receipt(refused, claims, filled, forgot)
  local claimed = {}
  for _, held in ipairs(claims) do add_pair(claimed, held[1], held[2]) end
  call('HSET', RECEIPTS, owner, cmsgpack.pack(number, now, refused, claimed, filled, forgot))
end

local function number_of(receipt)
  local _offset, its_number = cmsgpack.unpack_one(receipt)
  return its_number
end

local receipt = call('HGET', RECEIPTS, owner)
local last_number = receipt and number_of(receipt) or 0
if number < last_number then return {now_text, {}, {}, {}, {}, next_due(), 0} end
if number == last_number then return answer_again(receipt) end
local forgot = number > last_number + 1 and 1 or 0

draft_due_keys()
local refused, topics = draft_changes()

-- Nothing has been written so far. Redis does not undo a script's writes, so nothing after `begin_batch` may fail.
begin_batch(owner, changes, wants)
write_removals()
local ready = write_moves(now)
local claims, drained, read_a_stream = claim(wants, ready, owner, token)
write_edits()
if #claims > 0 then
  extend_lease()
elseif read_a_stream then
  -- Even an empty read makes the owner a consumer of the stream, and abandoned.lua deletes only those with a lease.
  call('ZADD', LEASES, 'NX', now + lease, owner)
end

local filled = names(ready, drained)
write_receipt(refused, claims, filled, forgot)
publish(topics, filled)
return {now_text, refused, claims, names(drained), filled, next_due(), forgot}
