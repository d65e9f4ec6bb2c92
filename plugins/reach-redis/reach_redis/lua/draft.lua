-- A batch's changes, worked out in memory. Nothing here writes, so a bad operation leaves no trace, and each key is
-- written once however many changes touch it. A guard or an operation arrives as a list: the name of its class in
-- reach_core.storage, then its fields.

local edits = {} -- key -> field -> a string, a number, or false for a removed field
local deleted = {} -- the keys whose whole record was deleted, so that their stored fields no longer count
local members = {} -- index -> member -> whether it is in
local moves = {} -- every Enqueue and Dequeue, in order. A Dequeue has no `queue`.
local last_move = {} -- key -> its latest move, which is the one that is written

-- A field as it is after the operations so far, or false if it is absent.
local function get(key, field)
  if field == LEASE and last_move[key] then return false end -- moving a key ends the claim on it
  local edit = edits[key]
  if edit and edit[field] ~= nil then return edit[field] end
  if deleted[key] then return false end
  return call('HGET', PREFIX .. key, field)
end

local function edit_of(key)
  local edit = edits[key]
  if not edit then
    edit = {}
    edits[key] = edit
  end
  return edit
end

-- A counter as digits, where `tostring` would give 1e+15. Any other value is returned as it is.
local function text(value)
  return type(value) == 'number' and string.format('%d', value) or value
end

local function counter(value, key, field)
  return tonumber(value or 0) or error('field ' .. field .. ' of ' .. key .. ' is not a counter')
end

local guards = {}

function guards.Equals(key, field, value)
  return text(get(key, field)) == (value or false)
end

function guards.AtMost(key, field, limit)
  return counter(get(key, field), key, field) <= limit
end

function guards.Reached(key, field, goal)
  local goal_value = get(key, goal)
  if not goal_value then return false end
  return counter(get(key, field), key, field) >= counter(goal_value, key, goal)
end

-- The position of the first guard that does not hold, if there is one.
local function first_failed(list)
  for position = 1, #list do
    local guard = list[position]
    if not guards[guard[1]](guard[2], guard[3], guard[4]) then return position end
  end
end

local operations = {}

local function apply(list)
  for position = 1, #list do
    local operation = list[position]
    operations[operation[1]](operation[2], operation[3], operation[4])
  end
end

function operations.Put(key, fields)
  local edit = edits[key]
  if not edit then
    edits[key] = fields
  else
    for field, value in pairs(fields) do edit[field] = value end
  end
end

function operations.Delete(key, fields)
  if #fields == 0 then
    edits[key] = nil
    deleted[key] = true
  end
  for _, field in ipairs(fields) do edit_of(key)[field] = false end
end

-- Counters that the draft does not have yet are read from Redis together.
function operations.Add(key, amounts)
  local edit, unread = edit_of(key), nil
  for field, amount in pairs(amounts) do
    if edit[field] ~= nil or deleted[key] then
      edit[field] = counter(edit[field], key, field) + amount
    elseif unread then
      unread[#unread + 1] = field
    else
      unread = {field}
    end
  end
  if not unread then return end
  local stored = get_fields(PREFIX .. key, unread)
  for position = 1, #unread do
    local field = unread[position]
    edit[field] = counter(stored[position], key, field) + amounts[field]
  end
end

function operations.Append(key, field, value)
  local count, edit = counter(get(key, field), key, field) + 1, edit_of(key)
  edit[field], edit[text(count)] = count, value
end

local function set_member(index, member, present)
  members[index] = members[index] or {}
  members[index][member] = present
end

function operations.Index(index, member) set_member(index, member, true) end

function operations.Unindex(index, member) set_member(index, member, false) end

function operations.Enqueue(queue, key, not_before)
  local move = {key = key, queue = queue, not_before = not_before}
  moves[#moves + 1] = move
  last_move[key] = move
end

function operations.Dequeue(key) operations.Enqueue(nil, key) end

function operations.When(conditions, list)
  if not first_failed(conditions) then apply(list) end
end
