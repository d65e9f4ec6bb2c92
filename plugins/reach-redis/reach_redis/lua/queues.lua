-- Describe the queues that have entries.
-- Out: {{queue, ready, held, id of the first ready entry or nil}, ...}.

local found, by_name = {}, {}

local function group_of(stream)
  for _, flat in ipairs(call('EXISTS', stream) == 1 and call('XINFO', 'GROUPS', stream) or {}) do
    local group = {}
    for position = 1, #flat, 2 do group[flat[position]] = flat[position + 1] end
    if group.name == GROUP then return group end
  end
  return {pending = 0, ['last-delivered-id'] = '0-0'}
end

local sizes = call('HGETALL', SIZES)
for position = 1, #sizes, 2 do
  local queue, size = sizes[position], sizes[position + 1]
  local name, group = base_name(queue), group_of(STREAM .. queue)
  local first = call('XRANGE', STREAM .. queue, '(' .. group['last-delivered-id'], '+', 'COUNT', '1')[1]
  if not by_name[name] then
    by_name[name] = {name, 0, 0, false}
    found[#found + 1] = by_name[name]
  end
  local status = by_name[name]
  status[2], status[3] = status[2] + size - group.pending, status[3] + group.pending
  status[4] = first and first[1] or status[4]
end
return found
