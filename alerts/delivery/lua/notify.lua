-- Wake one dispatcher: of those that live and listen, always the same, so that it forms batches.
--
-- KEYS  the dispatchers: a sorted set of pub/sub channels, by when their signs of life lapse
--
-- Returns 1 if one was woken.
local now = redis.call('TIME')
now = now[1] + now[2] / 1000000
local living = redis.call('ZRANGEBYSCORE', KEYS[1], now, '+inf')
table.sort(living)
for _, channel in ipairs(living) do
  if redis.call('PUBLISH', channel, '') > 0 then return 1 end
end
return 0
