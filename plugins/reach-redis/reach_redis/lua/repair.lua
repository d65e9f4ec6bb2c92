-- One step of giving back to keys the entries that someone deleted.
-- In:  where the last step stopped (0 at first); the hint channel; then the damaged queues.
-- Out: where this step stopped (0 when done).
-- A ready key goes to the back of its queue. A held one stays with its owner: an entry added to its queue would be
-- read by others, so its copy goes to a stream beside it, which the owner reads at once and nobody else ever does.

local cursor, channel = ARGV[1], ARGV[2]
local damaged, filled = {}, {}

local function is_lost(key, queue, id)
  if entry_key(queue, id) ~= key then return true end
  return call('HEXISTS', PREFIX .. key, LEASE) == 1 and not call('XPENDING', STREAM .. queue, GROUP, id, id, '1')[1]
end

local function restore(key, queue, id)
  if (entry_key(queue, id) or key) == key then remove_entries(queue, {id}) end -- a new stream can reuse an id
  local token = call('HGET', PREFIX .. key, LEASE)
  if not token then
    call('HSET', PLACES, key, add_entry(queue, key))
    filled[queue] = true
    return
  end
  local owner, beside = string.match(token, '^(.*):'), base_name(queue) .. RESTORED
  resize(beside, 1)
  resize(queue, -1)
  call('HSET', PLACES, key, add_entry(beside, key))
  call_group('XREADGROUP', 'GROUP', GROUP, owner, 'STREAMS', STREAM .. beside, '>')
  call('ZADD', LEASES, 'NX', '0', owner)
end

begin_writing()
for position = 3, #ARGV do
  local queue = ARGV[position]
  damaged[queue] = true
  -- Only the group knew which entries were held, so without it every entry is made anew.
  if not call_group('XPENDING', STREAM .. queue, GROUP, '-', '+', '1') then call('UNLINK', STREAM .. queue) end
end

local page = call('HSCAN', PLACES, cursor, 'COUNT', '500')
local lost = {}
for position = 1, #page[2], 2 do
  local key = page[2][position]
  local queue, id = parse_place(page[2][position + 1])
  if id and damaged[queue] and is_lost(key, queue, id) then lost[#lost + 1] = {key, queue, id} end
end
for _, entry in ipairs(lost) do restore(unpack(entry)) end
for queue in pairs(filled) do call('PUBLISH', channel, 'repair ' .. queue) end
return page[1]
