-- Read records.
-- In:  {keys, fields} as MessagePack.
-- Out: for each key, the values of the fields (nil if absent); with no fields named, {field, value, ...}.

local keys, fields = unpack(cmsgpack.unpack(ARGV[1]))
local records = {}
for position = 1, #keys do
  local key = PREFIX .. keys[position]
  if #fields == 0 then
    records[position] = call('HGETALL', key)
  else
    records[position] = get_fields(key, fields)
  end
end
return records
