-- Set the end of an owner's lease by the server's clock.
-- In: the owner; seconds from now.

local owner, lease = ARGV[1], ARGV[2]
return call('ZADD', PREFIX .. layout.leases, clock() + lease, owner)
