-- Ask for claims.
--
-- KEYS  the claims. Each is a hash:
--         owner, until  who has the lease, and when it ends (ms)
--         since         when that lease began (ms)
--         mark, holder  the mark at which it was confirmed, and for whom
--         seen          the last repeat that was turned away: its time (ms), a space, its mark
-- ARGV  owner, lease (ms), the hash that counts repeats by holder (or ''),
--       then a mark and a number of repeats for each claim, or one pair for all
--
-- Returns the time (ms), then for each claim: its holder if it is held,
-- 1 if it is now leased to the owner, 0 if it is leased to another.
local call, tonumber, KEYS, ARGV = redis.call, tonumber, KEYS, ARGV
local time = call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local stamp = string.format('%d', now)
local owner, lease, tally = ARGV[1], tonumber(ARGV[2]), ARGV[3]
local answers = {now}
-- Redis searches a hash of up to 512 short fields from end to end. A long one makes it a table.
local many = tally ~= '' and #KEYS > 1
if many then call('HSET', tally, '', string.rep(' ', 100)) end
for i = 1, #KEYS do
  local key, mark = KEYS[i], ARGV[2 * i + 2] or ARGV[4]
  local claim = call('HMGET', key, 'mark', 'holder')
  if claim[1] == mark or (claim[1] and tonumber(claim[1]) >= tonumber(mark)) then
    answers[i + 1] = claim[2]
    if tally ~= '' then
      call('HINCRBY', tally, claim[2], ARGV[2 * i + 3] or ARGV[5])
      call('HSET', key, 'seen', stamp .. ' ' .. mark)
    end
  else
    claim = call('HMGET', key, 'owner', 'until', 'since')
    if claim[1] and claim[1] ~= owner and tonumber(claim[2]) > now then
      answers[i + 1] = 0
    else
      local since = claim[1] == owner and claim[3] or stamp
      call('HSET', key, 'owner', owner, 'since', since, 'until', string.format('%d', now + lease))
      if call('PTTL', key) < lease then call('PEXPIRE', key, ARGV[2]) end
      answers[i + 1] = 1
    end
  end
end
if many then call('HDEL', tally, '') end
return answers
