-- Wake one dispatcher: of those that still listen, the one that last showed a sign of life.
--
-- KEYS  the dispatchers: a sorted set of pub/sub channels, by when their signs of life lapse
--
-- Returns 1 if one was woken.
local now = redis.call('TIME')
now = now[1] + now[2] / 1000000
for _, channel in ipairs(redis.call('ZREVRANGEBYSCORE', KEYS[1], '+inf', now)) do
  if redis.call('PUBLISH', channel, '') > 0 then return 1 end
end
return 0
