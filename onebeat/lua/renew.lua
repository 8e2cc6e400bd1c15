-- Move the end of leases. A length of 0 gives them back.
--
-- KEYS  the claims, laid out as in take.lua
-- ARGV  owner, the new length (ms)
--
-- Returns 1 for each claim that was still the owner's, else 0.
local time = redis.call('TIME')
local lease = tonumber(ARGV[2])
local ends = string.format('%d', time[1] * 1000 + math.floor(time[2] / 1000) + lease)
local answers = {}
for i, key in ipairs(KEYS) do
  answers[i] = 0
  if redis.call('HGET', key, 'owner') == ARGV[1] then
    if lease == 0 then
      redis.call('HDEL', key, 'owner', 'since', 'until')
    else
      redis.call('HSET', key, 'until', ends)
      if redis.call('PTTL', key) < lease then redis.call('PEXPIRE', key, ARGV[2]) end
    end
    answers[i] = 1
  end
end
return answers
