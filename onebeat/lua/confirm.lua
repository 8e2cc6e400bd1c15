-- Turn leases into held claims.
--
-- KEYS  the claims, laid out as in take.lua
-- ARGV  owner, then a mark, a holder and an end (ms) for each claim
--
-- Returns 1 for each claim that was still the owner's, else 0.
local answers = {}
for i, key in ipairs(KEYS) do
  answers[i] = 0
  if redis.call('HGET', key, 'owner') == ARGV[1] then
    redis.call('HSET', key, 'mark', ARGV[3 * i - 1], 'holder', ARGV[3 * i])
    redis.call('HDEL', key, 'owner', 'until')
    redis.call('PEXPIREAT', key, ARGV[3 * i + 1])
    answers[i] = 1
  end
end
return answers
