-- Drop some receipts of owners that died long ago, and look for queues that someone has damaged.
-- In:  where the last sweep of receipts stopped; the age in seconds at which one is dropped.
-- Out: {where this sweep stopped, the queues that lack entries or their group}.

local cursor, oldest = ARGV[1], clock() - ARGV[2]

local page = call('HSCAN', RECEIPTS, cursor, 'COUNT', '100')
for position = 1, #page[2], 2 do
  local _, _, written = cmsgpack.unpack_limit(page[2][position + 1], 2)
  if written < oldest then call('HDEL', RECEIPTS, page[2][position]) end
end

local damaged, sizes = {}, call('HGETALL', SIZES)
for position = 1, #sizes, 2 do
  local queue, size = sizes[position], tonumber(sizes[position + 1])
  if call('XLEN', STREAM .. queue) < size or not has_group(queue) then damaged[#damaged + 1] = queue end
end
return {page[1], damaged}
