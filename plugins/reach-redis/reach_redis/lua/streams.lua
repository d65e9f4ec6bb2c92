-- Each queue is a stream with one consumer group. These hold between scripts, unless someone else deletes something:
-- * `places` maps each queued key to "<queue> <entry id>", or to "<queue>" while the key waits in `delayed`.
-- * `sizes` counts the entries of each queue. A queue without any has no stream, and so no group and no consumers.
-- * A key is held while its entry is pending. The consumer is its owner, and is listed in `leases`.

local PLACES, SIZES, DELAYED = PREFIX .. layout.places, PREFIX .. layout.sizes, PREFIX .. layout.delayed
local STREAM, GROUP = PREFIX .. layout.queue, 'workers'
-- Ends the name of a queue's second stream, which has only held keys: those claimed by name, or restored by repair.lua.
local SECOND = '\tcopy'

-- Returns the queue, and the id of the entry unless the key is delayed.
local function parse_place(place)
  local space = string.find(place, ' ', 1, true)
  if not space then return place end
  return string.sub(place, 1, space - 1), string.sub(place, space + 1)
end

-- A command that needs a stream's group. Gives nil if the stream or the group is gone.
local function call_group(...)
  local reply = redis.pcall(...)
  if type(reply) ~= 'table' or not reply.err then return reply end
  if not string.find(reply.err, 'NOGROUP', 1, true) then error(reply.err) end
end

-- Add an entry and return its place. The caller counts it with `resize`.
local function add_entry(queue, key)
  local stream = STREAM .. queue
  local id = call('XADD', stream, 'NOMKSTREAM', '*', 'key', key)
  if not id then
    call('XGROUP', 'CREATE', stream, GROUP, '0', 'MKSTREAM')
    id = call('XADD', stream, '*', 'key', key)
  end
  return queue .. ' ' .. id
end

-- Change a queue's count of entries. If none are left, delete its stream and return false.
local function resize(queue, difference)
  if difference == 0 or call('HINCRBY', SIZES, queue, difference) > 0 then return true end
  call('HDEL', SIZES, queue)
  call('DEL', STREAM .. queue)
  return false
end

local function remove_entries(queue, ids)
  for first = 1, #ids, SLICE do
    call('XACK', STREAM .. queue, GROUP, unpack(ids, first, math.min(first + SLICE - 1, #ids)))
  end
  call_each('XDEL', STREAM .. queue, ids)
end

-- An entry is {id, {'key', key}}.
local function key_of(entry)
  return entry[2][2]
end

-- The key of the entry with this id, or nil if the entry was deleted.
local function key_at(queue, id)
  local entry = call('XRANGE', STREAM .. queue, id, id)[1]
  return entry and key_of(entry)
end

-- Up to `count` of an owner's pending entries in a queue. If it has none, its consumer is deleted.
local function pending_or_forget(queue, owner, count)
  local pending = call_group('XPENDING', STREAM .. queue, GROUP, '-', '+', count, owner)
  if pending and #pending == 0 then call('XGROUP', 'DELCONSUMER', STREAM .. queue, GROUP, owner) end
  return pending or {}
end

-- The name of a queue, given that of its first or second stream.
local function base_name(queue)
  return (string.gsub(queue, SECOND .. '$', ''))
end
