-- Begins every script. KEYS[1] is the namespace's prefix, which puts all keys in one hash slot, and `layout` (written
-- by layout.py) holds what follows the prefix in the names of the store's own keys.

local call = redis.call
local PREFIX = KEYS[1]
local SLICE = 4000 -- `unpack` fails at 8,000 values. Even, so that pairs stay together.

-- Send a command with a list of any length after its key. Nothing is sent for an empty list.
local function call_each(command, key, list)
  for first = 1, #list, SLICE do
    call(command, key, unpack(list, first, math.min(first + SLICE - 1, #list)))
  end
end

-- HMGET for any number of fields. An absent one is `false`.
local function get_fields(key, fields)
  local values = call('HMGET', key, unpack(fields, 1, math.min(SLICE, #fields)))
  for first = SLICE + 1, #fields, SLICE do
    for _, value in ipairs(call('HMGET', key, unpack(fields, first, math.min(first + SLICE - 1, #fields)))) do
      values[#values + 1] = value
    end
  end
  return values
end

local function append(lists, name, value)
  local list = lists[name]
  if list then list[#list + 1] = value else lists[name] = {value} end
end

-- Seconds since the epoch, and the same as text: Redis truncates a returned number, and Lua rounds a printed one.
local function clock()
  local time = call('TIME')
  return time[1] + time[2] / 1e6, time[1] .. '.' .. string.rep('0', 6 - #time[2]) .. time[2]
end

-- The first write of every script that must not run in part. A full Redis refuses a script only at its first write,
-- and only if that may allocate. It also marks a Redis that came back empty.
local function begin_writing()
  call('SETNX', PREFIX .. layout.format, FORMAT)
end
