-- Find out who will deliver what was just accepted.
--
-- KEYS  the signs of life of workers and of sweeps (each a key and a channel), the awake flag
-- ARGV  how long one wake-up stands for all callers (ms), 1 to wake a worker regardless
--
-- Returns whether anyone will, and the workers' address if this caller has to wake one.
local function sign_of_life(role)
  return redis.call('PUBSUB', 'NUMSUB', role)[2] > 0 and redis.call('GET', role)
end

local address = sign_of_life(KEYS[1])
if not address then return {sign_of_life(KEYS[2]) and 1 or 0} end
local asleep = redis.call('SET', KEYS[3], 1, 'NX', 'PX', ARGV[1])
if asleep or ARGV[2] == '1' then return {1, address} end
return {1}
