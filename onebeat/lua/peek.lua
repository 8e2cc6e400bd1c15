-- Read claims.
--
-- KEYS  the claims, laid out as in take.lua
--
-- Returns mark, holder, owner and until for each.
local answers = {}
for i, key in ipairs(KEYS) do
  answers[i] = redis.call('HMGET', key, 'mark', 'holder', 'owner', 'until')
end
return answers
