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

-- Returns the claims, the drained queues as a set, and whether any stream was read. `ready` is from `write_moves`.
local function claim(wants, ready, owner, token)
  local claims, drained, read_a_stream = {}, {}, false
  for _, want in ipairs(wants) do
    local queues, count = want[1], want[2]
    local limit = #claims + count
    for _, queue in ipairs(queues) do
      if #claims >= limit then break end
      if not drained[queue] and (ready[queue] or call('EXISTS', STREAM .. queue) == 1) then
        claim_from(queue, limit - #claims, owner, token, claims)
        read_a_stream = true
      end
      if bytes_left <= 0 then return claims, drained, read_a_stream end
      if #claims < limit then drained[queue] = true end
    end
  end
  return claims, drained, read_a_stream
end
