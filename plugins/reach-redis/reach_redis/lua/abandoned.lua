-- Find the keys of owners whose lease has ended, and forget those owners that hold nothing.
-- In:  the most keys to return.
-- Out: {key, token, ...}.

local room = tonumber(ARGV[1])
local MOST_OWNERS = 100
local found = {}

local owners = call('ZRANGEBYSCORE', LEASES, '-inf', (clock()), 'LIMIT', '0', MOST_OWNERS)
local queues = #owners > 0 and call('HKEYS', SIZES)
for _, owner in ipairs(owners) do
  local holds = false
  for _, queue in ipairs(queues) do
    if room <= 0 then return found end
    for _, pending in ipairs(pending_or_forget(queue, owner, room)) do
      holds = true
      local key = entry_key(queue, pending[1]) -- a deleted entry waits for repair.lua
      local token = key and call('HGET', PREFIX .. key, LEASE)
      if token then found[#found + 1], found[#found + 2], room = key, token, room - 1 end
    end
  end
  if not holds then call('ZREM', LEASES, owner) end
end
return found
