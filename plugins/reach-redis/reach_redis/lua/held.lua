-- List the keys that any owner holds.
-- Out: {key, ...}.

local found = {}
for _, queue in ipairs(call('HKEYS', SIZES)) do
  -- A stream is read in order and its acknowledged entries are deleted, so all up to the last pending one are held.
  local pending = call_group('XPENDING', STREAM .. queue, GROUP)
  if pending and pending[1] > 0 then
    local count, first, last = unpack(pending)
    for _, entry in ipairs(call('XRANGE', STREAM .. queue, first, last, 'COUNT', count)) do
      found[#found + 1] = key_of(entry)
    end
  end
end
return found
