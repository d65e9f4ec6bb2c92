-- Make due keys ready, apply a batch's changes and hand out claims.
-- In:  the batch as MessagePack; the hint channel; the sender's name on it.
-- Out: {now, {change, guard, ...}, {{queue, key, {field, value, ...}}, ...}, drained, filled, next due or nil,
--      whether the owner's previous batch is unknown}. Positions count from 0.
-- Also leaves the owner's receipt, which answers the same batch if it comes again, and publishes at most one hint.

local batch, channel, sender = cmsgpack.unpack(ARGV[1]), ARGV[2], ARGV[3]
local owner, number, lease, changes, wants = unpack(batch)
local token = owner .. ':' .. text(number)
local now, now_text = clock()
local MOST_PROMOTED = 1000

local function next_due()
  return call('ZRANGE', DELAYED, '0', '0', 'WITHSCORES')[2] or false
end

local function extend_lease()
  call('ZADD', LEASES, 'GT', now + lease, owner)
end

local function promote()
  local keys = call('ZRANGEBYSCORE', DELAYED, '-inf', now, 'LIMIT', '0', MOST_PROMOTED)
  for position, queue in ipairs(get_fields(PLACES, keys)) do
    if queue then operations.Enqueue(queue, keys[position], 0) end
  end
end

-- Returns the refusals, and the topics of the other changes as a set.
local function draft_changes()
  local refused, topics = {}, {}
  for position = 1, #changes do
    local change = changes[position]
    local broken = first_broken(change[1])
    if broken then
      refused[#refused + 1], refused[#refused + 2] = position - 1, broken - 1
    else
      apply(change[2])
      for _, topic in ipairs(change[3]) do topics[topic] = true end
    end
  end
  return refused, topics
end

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
  -- Each listener also subscribes to a channel of its own, so a sender that is alone is not woken by its own hints.
  local listeners = call('PUBSUB', 'NUMSUB', channel, channel .. ':' .. sender)
  if listeners[2] > listeners[4] then call('PUBLISH', channel, sender .. ' ' .. table.concat(names(topics), ' ')) end
end

local function answer_again(refused, claimed, filled, forgot)
  local claims = {}
  for position = 1, #claimed, 2 do
    local queue, key = claimed[position], claimed[position + 1]
    if get(key, LEASE) == token then claims[#claims + 1] = {queue, key, call('HGETALL', PREFIX .. key)} end
  end
  if #claims > 0 then extend_lease() end
  return {now_text, refused, claims, {}, filled, next_due(), forgot or 0}
end

local receipt = call('HGET', RECEIPTS, owner)
local last = receipt and select(2, cmsgpack.unpack_one(receipt)) or 0
if number < last then return {now_text, {}, {}, {}, {}, next_due(), 0} end
if number == last then return answer_again(select(3, cmsgpack.unpack(receipt))) end
local forgot = number > last + 1 and 1 or 0

local due = next_due()
if due and tonumber(due) <= now then promote() end
local refused, topics = draft_changes()

begin_writing()
write_removals()
local ready = write_moves(now)
local claims, drained, is_consumer = claim(wants, ready, owner, token)
write_edits()
if #claims > 0 then
  extend_lease()
elseif is_consumer then
  call('ZADD', LEASES, 'NX', now + lease, owner) -- even an empty read leaves a consumer to forget
end

local claimed, filled = {}, names(ready, drained)
for position, held in ipairs(claims) do claimed[2 * position - 1], claimed[2 * position] = held[1], held[2] end
call('HSET', RECEIPTS, owner, cmsgpack.pack(number, now, refused, claimed, filled, forgot))
publish(topics, filled)
return {now_text, refused, claims, names(drained), filled, next_due(), forgot}
