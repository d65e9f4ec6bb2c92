-- One step of dropping the receipts of owners that died long ago. An owner that closes drops its own.
-- In:  where the last step stopped (0 at first); the age in seconds at which a receipt is dropped.
-- Out: where this step stopped.

local cursor, cutoff = ARGV[1], clock() - ARGV[2]

local next_cursor, receipts = unpack(call('HSCAN', RECEIPTS, cursor, 'COUNT', '100'))
for position = 1, #receipts, 2 do
  local owner, receipt = receipts[position], receipts[position + 1]
  local _offset, _number, written_at = cmsgpack.unpack_limit(receipt, 2) -- exchange.lua describes a receipt
  if written_at < cutoff then call('HDEL', RECEIPTS, owner) end
end
return next_cursor
