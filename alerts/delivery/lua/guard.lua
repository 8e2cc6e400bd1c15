-- Take or renew the right to send some deliveries.
--
-- KEYS  one for each alert and channel. It holds a receipt, or the dispatcher that is sending
-- ARGV  the dispatcher, the lease (ms)
--
-- Returns the position and value of each key that is not the dispatcher's, in one flat list.
local refused = {}
for i, key in ipairs(KEYS) do
  local holder = redis.call('GET', key)
  if holder and holder ~= ARGV[1] then
    refused[#refused + 1] = i - 1
    refused[#refused + 1] = holder
  else
    redis.call('SET', key, ARGV[1], 'PX', ARGV[2])
  end
end
return refused
