-- Writes a draft to Redis. The order is: write_removals, write_moves, any claims, write_edits.

local function write_removals()
  for key in pairs(deleted) do call('UNLINK', PREFIX .. key) end
end

-- Take keys out of the places they have now. Returns the ids of the stream entries to remove, by queue.
local function vacate(keys)
  local entries, delayed, dequeued = {}, {}, {}
  local places = get_fields(PLACES, keys)
  for position = 1, #keys do
    local key, place = keys[position], places[position]
    if place then
      local queue, id = parse_place(place)
      if id then
        append(entries, queue, id)
        edit_of(key)[LEASE] = false
      else
        delayed[#delayed + 1] = key
      end
      if not last_move[key].queue then dequeued[#dequeued + 1] = key end
    end
  end
  call_each('ZREM', DELAYED, delayed)
  call_each('HDEL', PLACES, dequeued)
  return entries
end

-- Move each key to its last destination. Returns the keys that became ready, by queue.
local function write_moves(now)
  local keys, ready, due_times, places = {}, {}, {}, {}
  for position = 1, #moves do
    local move = moves[position]
    local key, queue = move.key, move.queue
    if last_move[key] == move then
      keys[#keys + 1] = key
      if queue and move.not_before <= now then
        append(ready, queue, key)
      elseif queue then
        add_pair(due_times, move.not_before, key)
        add_pair(places, key, queue)
      end
    end
  end
  if #keys == 0 then return ready end

  -- Each queue is resized once, by the keys that arrive less those that leave.
  local leaving = vacate(keys)
  for queue, ids in pairs(leaving) do
    local arriving = ready[queue] and #ready[queue] or 0
    local stream_remains = resize(queue, arriving - #ids)
    if stream_remains then remove_entries(queue, ids) end
  end
  for queue, arrivals in pairs(ready) do
    if not leaving[queue] then resize(queue, #arrivals) end
    for position = 1, #arrivals do
      local key = arrivals[position]
      add_pair(places, key, add_entry(queue, key))
    end
  end
  call_each('ZADD', DELAYED, due_times)
  call_each('HSET', PLACES, places)
  return ready
end

local function write_record(key, edit)
  local set, removed = {}, {}
  for field, value in pairs(edit) do
    if value then add_pair(set, field, text(value)) else removed[#removed + 1] = field end
  end
  call_each('HSET', PREFIX .. key, set)
  if #removed > 0 then call_each('HDEL', PREFIX .. key, removed) end
end

-- An index is a sorted set in which every score is 0, which Redis keeps in byte order.
local function write_index(index, changed)
  local added, removed = {}, {}
  for member, present in pairs(changed) do
    if present then add_pair(added, '0', member) else removed[#removed + 1] = member end
  end
  call_each('ZADD', PREFIX .. layout.index .. index, added)
  call_each('ZREM', PREFIX .. layout.index .. index, removed)
end

local function write_edits()
  for key, edit in pairs(edits) do write_record(key, edit) end
  for index, changed in pairs(members) do write_index(index, changed) end
end
