-- Forget an owner that closes. Only removes, so it works on a full Redis.
-- In: the owner. If it still holds keys its lease stays, and `abandoned` finds them when that ends.

local owner = ARGV[1]
call('HDEL', RECEIPTS, owner)
if not call('ZSCORE', LEASES, owner) then return end

local holds_keys = false
for _, queue in ipairs(call('HKEYS', SIZES)) do
  if #pending_or_forget(queue, owner, 1) > 0 then holds_keys = true end
end
if not holds_keys then call('ZREM', LEASES, owner) end
