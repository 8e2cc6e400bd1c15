-- Give leases back.
--
-- KEYS  the claims, laid out as in take.lua
-- ARGV  owner
for _, key in ipairs(KEYS) do
  if redis.call('HGET', key, 'owner') == ARGV[1] then
    redis.call('HDEL', key, 'owner', 'since', 'until')
  end
end
