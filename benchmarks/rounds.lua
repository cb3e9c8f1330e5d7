-- Opens rounds with 10 experts and settles each one that was answered.
-- Arguments: the sessions' prefix, their number, a tag for round ids, "vote" or "forecast", and a batch's size.
local headers = { ["Content-Type"] = "application/json" }
local prefix, sessions, tag, batch
local count, waiting, first, last, predictions, outcomes = 0, {}, 1, 0, {}, {}

function init(args)
  prefix, sessions, tag, batch = args[1], tonumber(args[2]), args[3], tonumber(args[5])
  math.randomseed(tonumber(tag))
  for row = 1, 997 do
    local voting, parts = args[4] == "vote", {}
    outcomes[row] = voting and math.random(0, 1) or 100 + math.random(0, 2000) / 100
    for expert = 0, 9 do
      local value = voting and math.random(0, 1) or outcomes[row] + math.random(-300, 300) / 100
      parts[#parts + 1] = string.format('"e%d":%s', expert, value)
    end
    predictions[row] = "{" .. table.concat(parts, ",") .. "}"
  end
end

local function next_round()
  count = count + 1
  local session = math.random(sessions) - 1
  return session, string.format("%s-%09d-%d", tag, count, session), count % 997 + 1
end

local function batch_request()
  local operations = {}
  for _ = 1, batch / 2 do
    local session, id, row = next_round()
    local at = string.format('"session":"%s%d","round":"%s"', prefix, session, id)
    operations[#operations + 1] = string.format(
      '{"op":"open",%s,"predictions":%s},{"op":"settle",%s,"outcome":%s}', at, predictions[row], at, outcomes[row])
  end
  return wrk.format("POST", "/v1/batch", headers, '{"operations":[' .. table.concat(operations, ",") .. "]}")
end

function request()
  if batch > 0 then return batch_request() end
  if first <= last then
    local id = waiting[first]
    waiting[first], first = nil, first + 1
    local number, session = id:match("%-(%d+)%-(%d+)$")
    local path = "/v1/sessions/" .. prefix .. session .. "/rounds/" .. id .. "/outcome"
    return wrk.format("POST", path, headers, '{"outcome":' .. outcomes[number % 997 + 1] .. "}")
  end
  local session, id, row = next_round()
  local body = '{"id":"' .. id .. '","predictions":' .. predictions[row] .. "}"
  return wrk.format("POST", "/v1/sessions/" .. prefix .. session .. "/rounds", headers, body)
end

function response(status, _, body)
  if status == 201 then
    last = last + 1
    waiting[last] = body:match('"id":"([^"]+)"')
  elseif batch > 0 and body:sub(1, 12) ~= '{"failed":0,' then
    error("a batch failed: " .. body:sub(1, 300))
  end
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format('{"requests":%d,"seconds":%f,"median":%f,"p99":%f,"errors":%d}', summary.requests,
    summary.duration / 1e6, latency:percentile(50) / 1e3, latency:percentile(99) / 1e3,
    errors.connect + errors.read + errors.write + errors.status + errors.timeout))
end
