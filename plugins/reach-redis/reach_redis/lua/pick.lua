-- Read one field from each of many records.
-- In:  {{key, field}, ...} as MessagePack.
-- Out: the values, with nil for an absent one.

local values = {}
for position, pair in ipairs(cmsgpack.unpack(ARGV[1])) do
  local key, field = pair[1], pair[2]
  values[position] = call('HGET', PREFIX .. key, field)
end
return values
