-- Free claims, whoever has them. `seen` stays, so that this can be done again after a crash.
--
-- KEYS  the claims, laid out as in take.lua
--
-- Returns `seen` for each.
local answers = {}
for i, key in ipairs(KEYS) do
  answers[i] = redis.call('HGET', key, 'seen') or '0 0'
  redis.call('HDEL', key, 'mark', 'holder', 'owner', 'since', 'until')
end
return answers
