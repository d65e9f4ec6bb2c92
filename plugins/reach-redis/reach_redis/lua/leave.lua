-- Forget an owner that closes. Only removes, so it works on a full Redis.
-- In: the owner. If it still holds keys its lease stays, and `abandoned` finds them when that ends.

local owner = ARGV[1]
call('HDEL', RECEIPTS, owner)
if not call('ZSCORE', LEASES, owner) then return end

local holds = false
for _, queue in ipairs(call('HKEYS', SIZES)) do
  holds = #pending_or_forget(queue, owner, 1) > 0 or holds
end
if not holds then call('ZREM', LEASES, owner) end
