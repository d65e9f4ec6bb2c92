-- One step of restoring the stream entries that someone deleted. `places` says which entries there should be.
-- In:  where the last step stopped (0 at first); the hint channel; then the damaged queues.
-- Out: where this step stopped (0 when done).
-- A ready key goes to the back of its queue. A held key must stay with its owner, but any worker could read a new entry
-- in its queue. So its entry goes to a second stream, which no worker asks for, and is read there in the owner's name.

local cursor, channel = ARGV[1], ARGV[2]
local damaged, filled = {}, {}

-- Whether a key's entry is gone, or the key is held and its entry is no longer pending.
local function is_lost(key, queue, id)
  if key_at(queue, id) ~= key then return true end
  return call('HEXISTS', PREFIX .. key, LEASE) == 1 and not call('XPENDING', STREAM .. queue, GROUP, id, id, '1')[1]
end

local function restore_held(key, queue, token)
  local owner, second_stream = string.match(token, '^(.*):'), base_name(queue) .. SECOND
  resize(second_stream, 1)
  resize(queue, -1)
  call('HSET', PLACES, key, add_entry(second_stream, key))
  call_group('XREADGROUP', 'GROUP', GROUP, owner, 'STREAMS', STREAM .. second_stream, '>')
  call('ZADD', LEASES, 'NX', '0', owner) -- if the owner has been forgotten, abandoned.lua must find it again
end

local function restore(key, queue, id)
  -- Clear what is left of the old entry, unless the stream was made anew and has given that id to another key.
  local key_there = key_at(queue, id)
  if not key_there or key_there == key then remove_entries(queue, {id}) end

  local token = call('HGET', PREFIX .. key, LEASE)
  if token then
    restore_held(key, queue, token)
  else
    call('HSET', PLACES, key, add_entry(queue, key))
    filled[queue] = true
  end
end

local refusal = ask_for_room()
if refusal then error(refusal) end

for position = 3, #ARGV do
  local queue = ARGV[position]
  damaged[queue] = true
  -- Only the group knew which entries were held, so without it every entry is made anew.
  if not call_group('XPENDING', STREAM .. queue, GROUP, '-', '+', '1') then call('UNLINK', STREAM .. queue) end
end

local next_cursor, places = unpack(call('HSCAN', PLACES, cursor, 'COUNT', '500'))
local lost = {}
for position = 1, #places, 2 do
  local key = places[position]
  local queue, id = parse_place(places[position + 1])
  if id and damaged[queue] and is_lost(key, queue, id) then lost[#lost + 1] = {key, queue, id} end
end
for _, entry in ipairs(lost) do restore(unpack(entry)) end
for queue in pairs(filled) do call('PUBLISH', channel, 'repair ' .. queue) end -- a hint from the sender "repair"
return next_cursor
