-- Find the keys of owners whose lease has ended, and forget those owners that hold nothing.
-- In:  the most keys to return.
-- Out: {key, token, ...}.

local room = tonumber(ARGV[1])
local MAX_OWNERS = 100
local now = clock()
local found = {}

local owners = call('ZRANGEBYSCORE', LEASES, '-inf', now, 'LIMIT', '0', MAX_OWNERS)
if #owners == 0 then return found end

local queues = call('HKEYS', SIZES)
for _, owner in ipairs(owners) do
  local holds_keys = false
  for _, queue in ipairs(queues) do
    if room <= 0 then return found end
    for _, pending in ipairs(pending_or_forget(queue, owner, room)) do
      holds_keys = true
      local key = key_at(queue, pending[1]) -- nil if someone deleted the entry, which repair.lua will restore
      local token = key and call('HGET', PREFIX .. key, LEASE)
      if token then
        add_pair(found, key, token)
        room = room - 1
      end
    end
  end
  if not holds_keys then call('ZREM', LEASES, owner) end
end
return found
