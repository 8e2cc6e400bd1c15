-- Turn leases into held claims.
--
-- KEYS  the claims, laid out as in take.lua
-- ARGV  owner, the time (ms) before which it had not yet asked the ledger (or 0),
--       then a mark, a holder and an end (ms) for each claim
--
-- Another's lease will do if it has stood since that time, because then no claim was voided
-- after the ledger's answer. A mark is never lowered.
for i, key in ipairs(KEYS) do
  local lease = redis.call('HMGET', key, 'owner', 'since', 'mark')
  local mine = lease[1] == ARGV[1]
  if mine or (lease[1] and tonumber(lease[2]) <= tonumber(ARGV[2])) then
    if mine then redis.call('HDEL', key, 'owner', 'since', 'until') end
    if not lease[3] or tonumber(lease[3]) <= tonumber(ARGV[3 * i]) then
      redis.call('HSET', key, 'mark', ARGV[3 * i], 'holder', ARGV[3 * i + 1])
      redis.call('PEXPIREAT', key, ARGV[3 * i + 2])
    end
  end
end
