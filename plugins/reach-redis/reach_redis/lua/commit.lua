-- Writes a draft. The order is: write_removals, write_moves, any claims, write_edits.

local function write_removals()
  for key in pairs(wiped) do call('UNLINK', PREFIX .. key) end
end

-- Take keys from the places they have. Returns the ids of their entries, by queue.
local function vacate(keys)
  local entries, timers, gone = {}, {}, {}
  local places = get_fields(PLACES, keys)
  for position = 1, #keys do
    local key, place = keys[position], places[position]
    if place then
      local queue, id = parse_place(place)
      if id then
        append(entries, queue, id)
        edit_of(key)[LEASE] = false
      else
        timers[#timers + 1] = key
      end
      if not last_move[key][2] then gone[#gone + 1] = key end
    end
  end
  call_each('ZREM', DELAYED, timers)
  call_each('HDEL', PLACES, gone)
  return entries
end

-- Move each key to its last destination. Returns the keys that became ready, by queue.
local function write_moves(now)
  local keys, ready, timers, places = {}, {}, {}, {}
  for position = 1, #moves do
    local move = moves[position]
    local key, queue, not_before = move[1], move[2], move[3]
    if last_move[key] == move then
      keys[#keys + 1] = key
      if queue and not_before <= now then
        append(ready, queue, key)
      elseif queue then
        timers[#timers + 1], timers[#timers + 2] = not_before, key
        places[#places + 1], places[#places + 2] = key, queue
      end
    end
  end
  if #keys == 0 then return ready end

  local left = vacate(keys)
  for queue, ids in pairs(left) do
    if resize(queue, (ready[queue] and #ready[queue] or 0) - #ids) then remove_entries(queue, ids) end
  end
  for queue, arrivals in pairs(ready) do
    if not left[queue] then resize(queue, #arrivals) end
    for position = 1, #arrivals do
      places[#places + 1], places[#places + 2] = arrivals[position], add_entry(queue, arrivals[position])
    end
  end
  call_each('ZADD', DELAYED, timers)
  call_each('HSET', PLACES, places)
  return ready
end

local function write_record(key, edit)
  local set, count, removed = {}, 0, nil
  for field, value in pairs(edit) do
    if value then
      set[count + 1], set[count + 2], count = field, text(value), count + 2
    else
      removed = removed or {}
      removed[#removed + 1] = field
    end
  end
  call_each('HSET', PREFIX .. key, set)
  if removed then call_each('HDEL', PREFIX .. key, removed) end
end

local function write_edits()
  for key, edit in pairs(edits) do write_record(key, edit) end
  for index, changed in pairs(members) do
    local added, removed = {}, {}
    for member, present in pairs(changed) do
      if present then added[#added + 1], added[#added + 2] = '0', member else removed[#removed + 1] = member end
    end
    call_each('ZADD', PREFIX .. layout.index .. index, added)
    call_each('ZREM', PREFIX .. layout.index .. index, removed)
  end
end
