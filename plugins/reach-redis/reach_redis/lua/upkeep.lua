-- Drop some receipts of owners that died long ago, and look for queues that someone has damaged.
-- In:  where the last sweep of receipts stopped; the age in seconds at which one is dropped.
-- Out: {where this sweep stopped, the queues that lack entries, a consumer or their group}.

local cursor, oldest = ARGV[1], clock() - ARGV[2]

-- An entry that lost its consumer is never deleted, so sooner or later it is the first of its stream.
local function is_whole(queue, size)
  local pending = call_group('XPENDING', STREAM .. queue, GROUP, '-', '+', '1')
  if not pending or call('XLEN', STREAM .. queue) < size then return false end
  local first = call('XRANGE', STREAM .. queue, '-', '+', 'COUNT', '1')[1]
  return pending[1] and pending[1][1] == first[1] or call('HEXISTS', PREFIX .. first[2][2], LEASE) == 0
end

local page = call('HSCAN', RECEIPTS, cursor, 'COUNT', '100')
for position = 1, #page[2], 2 do
  local _, _, written = cmsgpack.unpack_limit(page[2][position + 1], 2)
  if written < oldest then call('HDEL', RECEIPTS, page[2][position]) end
end

local damaged, sizes = {}, call('HGETALL', SIZES)
for position = 1, #sizes, 2 do
  if not is_whole(sizes[position], tonumber(sizes[position + 1])) then damaged[#damaged + 1] = sizes[position] end
end
return {page[1], damaged}
