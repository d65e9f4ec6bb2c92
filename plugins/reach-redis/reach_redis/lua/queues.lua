-- Describe the queues that have entries.
-- Out: {{queue, ready, held, id of the first ready entry or nil}, ...}.

-- How many of a stream's entries are pending, and the id of the last one that was delivered.
local function progress(stream)
  if call('EXISTS', stream) == 1 then
    for _, flat in ipairs(call('XINFO', 'GROUPS', stream)) do
      local group = {}
      for position = 1, #flat, 2 do group[flat[position]] = flat[position + 1] end
      if group.name == GROUP then return group.pending, group['last-delivered-id'] end
    end
  end
  return 0, '0-0' -- someone deleted the stream or its group
end

-- A queue may have a second stream, so streams are summed by queue.
local totals, sizes = {}, call('HGETALL', SIZES)
for position = 1, #sizes, 2 do
  local stream, size = STREAM .. sizes[position], sizes[position + 1]
  local queue = base_name(sizes[position])
  local held, last_delivered = progress(stream)
  local first_ready = call('XRANGE', stream, '(' .. last_delivered, '+', 'COUNT', '1')[1]

  local total = totals[queue] or {ready = 0, held = 0, first_id = false}
  total.ready = total.ready + size - held
  total.held = total.held + held
  if first_ready then total.first_id = first_ready[1] end
  totals[queue] = total
end

local found = {}
for queue, total in pairs(totals) do found[#found + 1] = {queue, total.ready, total.held, total.first_id} end
return found
