-- Find out who will deliver what was just accepted.
--
-- KEYS  the signs of life of workers and of sweeps (each a key and a channel), the awake flag
-- ARGV  how long one wake-up stands for all callers (ms); 0 to wake a worker regardless
--
-- Returns whether a sweep is alive, whether a worker is, and the workers' address if this
-- caller has to wake one.
local function sign_of_life(role)
  return redis.call('PUBSUB', 'NUMSUB', role)[2] > 0 and redis.call('GET', role)
end

if ARGV[1] ~= '0' and redis.call('EXISTS', KEYS[3]) == 1 then return {0, 1} end
local sweep = sign_of_life(KEYS[2]) and 1 or 0
local address = sign_of_life(KEYS[1])
if not address then return {sweep, 0} end
if ARGV[1] ~= '0' then redis.call('SET', KEYS[3], 1, 'PX', ARGV[1]) end
return {sweep, 1, address}
