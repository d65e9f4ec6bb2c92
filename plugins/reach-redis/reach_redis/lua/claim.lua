-- Hands out ready keys. Runs before `write_edits`, so a record that was just made is written once, with its token.

local bytes_left = 32 * 1024 * 1024 -- claiming stops once the reply holds this much

-- Give a key its token, and return its record as `write_edits` will leave it.
local function hold(key, token)
  local edit, record, count = edit_of(key), {}, 0
  edit[LEASE] = token
  local stored = call('HGETALL', PREFIX .. key)
  for position = 1, #stored, 2 do
    if edit[stored[position]] == nil then
      record[count + 1], record[count + 2], count = stored[position], stored[position + 1], count + 2
    end
  end
  for field, value in pairs(edit) do
    if value then record[count + 1], record[count + 2], count = field, text(value), count + 2 end
  end
  for position = 2, count, 2 do bytes_left = bytes_left - #record[position] end
  return record
end

-- Make entries that were just read, after the first `kept`, unread again.
local function put_back(queue, entries, kept)
  for position = kept + 1, #entries do call('XACK', STREAM .. queue, GROUP, entries[position][1]) end
  call('XGROUP', 'SETID', STREAM .. queue, GROUP, entries[kept][1])
end

-- Add up to `room` keys of one queue to `claims`.
local function take(claims, queue, room, owner, token)
  local read = call_group('XREADGROUP', 'GROUP', GROUP, owner, 'COUNT', room, 'STREAMS', STREAM .. queue, '>')
  local entries = read and read[1][2] or {}
  for position = 1, #entries do
    if bytes_left <= 0 then return put_back(queue, entries, position - 1) end
    local key = entries[position][2][2]
    claims[#claims + 1] = {queue, key, hold(key, token)}
  end
end

-- Returns the claims, the drained queues as a set, and whether any stream was read. `ready` is from `write_moves`.
local function claim(wants, ready, owner, token)
  local claims, drained, is_consumer = {}, {}, false
  for _, want in ipairs(wants) do
    local full = #claims + want[2]
    for _, queue in ipairs(want[1]) do
      if #claims >= full then break end
      if not drained[queue] and (ready[queue] or call('EXISTS', STREAM .. queue) == 1) then
        take(claims, queue, full - #claims, owner, token)
        is_consumer = true
      end
      if bytes_left <= 0 then return claims, drained, is_consumer end
      if #claims < full then drained[queue] = true end
    end
  end
  return claims, drained, is_consumer
end
