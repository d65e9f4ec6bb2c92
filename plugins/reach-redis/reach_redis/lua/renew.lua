-- Set the end of an owner's lease by the server's clock.
-- In: the owner; seconds from now.

local owner, lease = ARGV[1], ARGV[2]
-- Removing first lets this work on a full Redis (see memory.lua), where a live worker must not be taken for dead.
call('ZREM', LEASES, owner)
call('ZADD', LEASES, clock() + lease, owner)
