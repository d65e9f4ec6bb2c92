-- Hands out ready keys. Runs before `write_edits`, so a record that was just made is written once, with its token.

local bytes_left = 32 * 1024 * 1024 -- claiming stops once the reply holds this much

-- Give a key its token, and return its record as `write_edits` will leave it.
local function hold(key, token)
  local edit, record = edit_of(key), {}
  edit[LEASE] = token
  local stored = call('HGETALL', PREFIX .. key)
  for position = 1, #stored, 2 do
    local field = stored[position]
    if edit[field] == nil then add_pair(record, field, stored[position + 1]) end
  end
  for field, value in pairs(edit) do
    if value then add_pair(record, field, text(value)) end
  end
  for position = 2, #record, 2 do bytes_left = bytes_left - #record[position] end
  return record
end

-- Keep the first `kept` of the entries that were just read, and make the others unread again.
local function put_back(queue, entries, kept)
  for position = kept + 1, #entries do call('XACK', STREAM .. queue, GROUP, entries[position][1]) end
  call('XGROUP', 'SETID', STREAM .. queue, GROUP, entries[kept][1])
end

-- Add up to `room` keys of one queue to `claims`.
local function claim_from(queue, room, owner, token, claims)
  local streams = call_group('XREADGROUP', 'GROUP', GROUP, owner, 'COUNT', room, 'STREAMS', STREAM .. queue, '>')
  if not streams then return end
  local entries = streams[1][2]
  for position = 1, #entries do
    if bytes_left <= 0 then return put_back(queue, entries, position - 1) end
    local key = key_of(entries[position])
    claims[#claims + 1] = {queue, key, hold(key, token)}
  end
end

-- Whether a key is held, counting this batch's moves and its claims so far.
local function is_held(key)
  local edit = edits[key]
  if edit and edit[LEASE] ~= nil then return edit[LEASE] ~= false end
  return call('HEXISTS', PREFIX .. key, LEASE) == 1
end

-- Add up to `room` of the named keys to `claims`. A group reads a stream only in order, so their entries move to their
-- queue's second stream, and are read there.
local function claim_named(keys, queues, room, owner, token, claims)
  if #keys == 0 then return end
  local is_wanted, leaving, new_places = {}, {}, {}
  for _, queue in ipairs(queues) do is_wanted[queue] = true end
  for position, place in ipairs(get_fields(PLACES, keys)) do
    if room <= 0 or bytes_left <= 0 then break end
    local key, queue, id = keys[position], parse_place(place or '')
    if id and is_wanted[queue] and not is_held(key) then
      append(leaving, queue, id)
      add_pair(new_places, key, add_entry(queue .. SECOND, key))
      claims[#claims + 1] = {queue, key, hold(key, token)}
      room = room - 1
    end
  end
  for queue, ids in pairs(leaving) do
    if resize(queue, -#ids) then remove_entries(queue, ids) end
    resize(queue .. SECOND, #ids)
    call_group('XREADGROUP', 'GROUP', GROUP, owner, 'STREAMS', STREAM .. queue .. SECOND, '>')
  end
  call_each('HSET', PLACES, new_places)
end

-- Returns the claims, the drained queues as a set, and whether any stream was read. `ready` is from `write_moves`.
local function claim(wants, ready, owner, token)
  local claims, drained, read_a_stream = {}, {}, false
  for _, want in ipairs(wants) do
    if bytes_left <= 0 then break end
    local queues, count, keys = want[1], want[2], want[3]
    local limit = #claims + count
    if keys then
      claim_named(keys, queues, count, owner, token, claims)
    else
      for _, queue in ipairs(queues) do
        if #claims >= limit then break end
        if not drained[queue] and (ready[queue] or call('EXISTS', STREAM .. queue) == 1) then
          claim_from(queue, limit - #claims, owner, token, claims)
          read_a_stream = true
        end
        if bytes_left <= 0 then break end
        if #claims < limit then drained[queue] = true end
      end
    end
  end
  return claims, drained, read_a_stream
end
