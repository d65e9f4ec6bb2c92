-- What may be written when Redis is at its `maxmemory`.
--
-- Redis checks its memory only at a script's first write, and only if that command is one that can allocate. After a
-- first write has passed, so do all the others. The first write therefore decides for the whole script.

-- Make a first write that a full Redis refuses. Returns the error's text, or nil if there is room.
-- The write stores the format's version, which is missing if Redis is new or has come back empty, and lower after an
-- upgrade. Older data is read as it is, but an older release must not read what this one adds.
local function ask_for_room()
  local key = PREFIX .. layout.format
  local reply = redis.pcall('SETNX', key, FORMAT)
  if type(reply) == 'table' then return reply.err end
  if tonumber(call('GET', key)) < tonumber(FORMAT) then call('SET', key, FORMAT) end
end

local REMOVALS = {Delete = true, Unindex = true, Dequeue = true}

-- Whether these operations do nothing but remove things and lower counters.
local function only_free_memory(operations)
  for _, operation in ipairs(operations) do
    local kind = operation[1]
    if kind == 'When' then
      local _, _, inner_operations = unpack(operation)
      if not only_free_memory(inner_operations) then return false end
    elseif kind == 'Add' then
      local _, _, amounts = unpack(operation)
      for _, amount in pairs(amounts) do
        if amount > 0 then return false end
      end
    elseif not REMOVALS[kind] then
      return false
    end
  end
  return true
end

-- Make the first write of a batch. On a full Redis this fails, unless the batch only frees memory.
local function begin_batch(owner, changes, wants)
  local refusal = ask_for_room()
  if not refusal then return end
  if #wants > 0 then error(refusal) end
  for _, change in ipairs(changes) do
    local _, operations = unpack(change)
    if not only_free_memory(operations) then error(refusal) end
  end
  call('HDEL', RECEIPTS, owner) -- a first write that a full Redis allows; the batch ends by writing a new receipt
end
