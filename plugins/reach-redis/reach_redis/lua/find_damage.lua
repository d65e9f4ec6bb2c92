-- Look for queues from which someone else has deleted something.
-- Out: the queues that lack entries, a consumer or their group.

local function is_intact(queue, size)
  local stream = STREAM .. queue
  local pending = call_group('XPENDING', stream, GROUP, '-', '+', '1')
  if not pending or call('XLEN', stream) < size then return false end

  -- Deleting a consumer leaves entries whose keys are held but which are no longer pending. Nobody acknowledges those,
  -- so one of them becomes the first of its stream in the end, and looking at the first entry is enough.
  local first = call('XRANGE', stream, '-', '+', 'COUNT', '1')[1]
  local first_is_pending = pending[1] and pending[1][1] == first[1]
  return first_is_pending or call('HEXISTS', PREFIX .. key_of(first), LEASE) == 0
end

local damaged, sizes = {}, call('HGETALL', SIZES)
for position = 1, #sizes, 2 do
  local queue, size = sizes[position], tonumber(sizes[position + 1])
  if not is_intact(queue, size) then damaged[#damaged + 1] = queue end
end
return damaged
