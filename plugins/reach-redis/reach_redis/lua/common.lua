-- Begins every script. KEYS[1] is the namespace's prefix, and `layout` (from layout.py) holds what follows the prefix
-- in the names of the store's own keys. A script cannot declare its other keys, since it finds some as it runs.
-- Redis gives a script `false` for an absent value, and turns a returned `false` into nil.

local call = redis.call
local PREFIX = KEYS[1]
local RECEIPTS, LEASES = PREFIX .. layout.receipts, PREFIX .. layout.leases
local SLICE = 4000 -- `unpack` fails at 8,000 values. This is even, so that a field and its value stay together.

-- Send a command with a list of any length after its key. Nothing is sent for an empty list.
local function call_each(command, key, list)
  for first = 1, #list, SLICE do
    call(command, key, unpack(list, first, math.min(first + SLICE - 1, #list)))
  end
end

-- HMGET for any number of fields.
local function get_fields(key, fields)
  local values = call('HMGET', key, unpack(fields, 1, math.min(SLICE, #fields)))
  for first = SLICE + 1, #fields, SLICE do
    for _, value in ipairs(call('HMGET', key, unpack(fields, first, math.min(first + SLICE - 1, #fields)))) do
      values[#values + 1] = value
    end
  end
  return values
end

-- Redis takes and gives maps as flat lists: {name, value, name, value, ...}.
local function add_pair(list, name, value)
  local length = #list
  list[length + 1] = name
  list[length + 2] = value
end

-- Add a value to the list `lists[name]`, which is made if it is missing.
local function append(lists, name, value)
  local list = lists[name]
  if list then list[#list + 1] = value else lists[name] = {value} end
end

-- Seconds since the epoch, and the same as text: Redis truncates a returned number, and Lua rounds a printed one.
local function clock()
  local seconds, microseconds = unpack(call('TIME'))
  local padding = string.rep('0', 6 - #microseconds)
  return seconds + microseconds / 1e6, seconds .. '.' .. padding .. microseconds
end
