-- Ask for claims.
--
-- KEYS  the claims. Each is a hash:
--         owner, until  who has the lease, and when it ends (ms)
--         since         when that lease began (ms)
--         mark, holder  the mark at which it was confirmed, and for whom
--         seen, wanted  when a repeat was last turned away (ms), and its mark
-- ARGV  owner, lease (ms), the hash that counts repeats by holder (or ''),
--       then a mark and a number of repeats for each claim
--
-- Returns the time (ms), then for each claim: its holder if it is held,
-- 1 if it is now leased to the owner, 0 if it is leased to another.
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local stamp = string.format('%d', now)
local owner, lease, tally = ARGV[1], tonumber(ARGV[2]), ARGV[3]
local answers = {now}
for i, key in ipairs(KEYS) do
  local claim = redis.call('HMGET', key, 'mark', 'holder')
  if claim[1] and tonumber(claim[1]) >= tonumber(ARGV[2 * i + 2]) then
    answers[i + 1] = claim[2]
    if tally ~= '' then
      redis.call('HINCRBY', tally, claim[2], ARGV[2 * i + 3])
      redis.call('HSET', key, 'seen', stamp, 'wanted', ARGV[2 * i + 2])
    end
  else
    claim = redis.call('HMGET', key, 'owner', 'until')
    if claim[1] and claim[1] ~= owner and tonumber(claim[2]) > now then
      answers[i + 1] = 0
    else
      local ends = string.format('%d', now + lease)
      redis.call('HSET', key, 'owner', owner, 'since', stamp, 'until', ends)
      if redis.call('PTTL', key) < lease then redis.call('PEXPIRE', key, ARGV[2]) end
      answers[i + 1] = 1
    end
  end
end
return answers
