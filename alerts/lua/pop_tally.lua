-- Take some counts out of the tally.
--
-- KEYS  the tally: a hash of alert id to number of repeats
-- ARGV  how many to take
--
-- Returns id, count, id, count and so on.
local counts = redis.call('HRANDFIELD', KEYS[1], ARGV[1], 'WITHVALUES')
for i = 1, #counts, 2 do
  redis.call('HDEL', KEYS[1], counts[i])
end
return counts
