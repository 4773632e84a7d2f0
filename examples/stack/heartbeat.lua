-- This script fails unless the RQ worker with the pid ARGV[1] has recorded a heartbeat in the last ARGV[2] seconds.
-- It runs inside Redis, so that a probe does not have to start Python.
local pid, limit = ARGV[1], tonumber(ARGV[2])
local now = tonumber(redis.call("TIME")[1])

for _, key in ipairs(redis.call("SMEMBERS", "rq:workers")) do
  local worker = redis.call("HMGET", key, "pid", "last_heartbeat")
  if worker[1] == pid and worker[2] then
    -- The time of day (in UTC) is enough, as a silent worker's record expires within minutes.
    local hour, minute, second = string.match(worker[2], "T(%d+):(%d+):(%d+)")
    local age = (now - (hour * 3600 + minute * 60 + second)) % 86400
    -- A heartbeat that is slightly ahead of the clock above is recent too.
    if age <= limit or age >= 86400 - limit then
      return redis.status_reply("OK")
    end
  end
end
return redis.error_reply("ERR worker " .. pid .. " has no heartbeat in the last " .. limit .. " s")
