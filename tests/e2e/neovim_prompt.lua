-- Drives the server, whose command is this script's arguments, with Neovim's own RPC client.
local seen = { streamed = "", errors = {} }

local rpc = vim.lsp.rpc.start({ unpack(arg) }, {
  notification = function(_, params)
    local piece = params.event.assistantMessageEvent
    if piece and piece.type == "text_delta" then
      seen.streamed = seen.streamed .. piece.delta
    end
  end,
  on_error = function(_, problem) table.insert(seen.errors, problem) end,
  on_exit = function(status) seen.status = status end,
})

local function wait_for(condition)
  assert(vim.wait(30000, condition, 5), "timed out")
end

--- Gives the request's id, and a function that waits for its result.
local function start(method, params)
  local answer
  local _, id = rpc.request(method, params, function(problem, result)
    answer = { problem = problem, result = result }
  end)
  return id, function()
    wait_for(function() return answer ~= nil end)
    assert(not answer.problem, vim.inspect(answer.problem))
    return answer.result
  end
end

local function call(method, params)
  return select(2, start(method, params))()
end

-- An empty table goes out as [], and nil params not at all.
call("initialize", { rootUri = vim.NIL, capabilities = {}, initializationOptions = {} })
rpc.notify("initialized", {})
seen.first = call("session/prompt", { text = "Read a.txt", images = {}, wait = true })

local id, result = start("session/prompt", { text = "Go on", wait = true })
wait_for(function() return vim.endswith(seen.streamed, "Half") end)
rpc.notify("$/cancelRequest", { id = id })
seen.second = result()
seen.phase = call("session/state", {}).phase

call("shutdown")
rpc.notify("exit")
wait_for(function() return seen.status ~= nil end)
io.stdout:write(vim.json.encode(seen))
