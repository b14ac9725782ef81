-- The conversation: starts the server on demand, follows its events, and resumes after a crash.
local buffers = require("pi.buffers")
local draw = require("pi.draw")
local input = require("pi.input")
local panel = require("pi.panel")
local server = require("pi.server")
local status = require("pi.status")

local M = {}

local client
--- Requests that wait for the server to be ready. Nil once it is.
local waiting
--- Requests that have no answer yet, in order.
local unanswered = {}
--- The session that the last server had, for the next to resume.
local interrupted
--- The last event that the transcript had when it was redrawn.
local drawn_seq = 0
--- Ids of the queued messages that are back in the input, since two answers may name one.
local restored = {}
--- Whether the server is ending because the user asked for another.
local restarting = false

local function fail(problem)
  panel.open()
  draw.error(problem.message)
end

local function send(request)
  -- With no buffer named, Neovim first sends the changes that it holds back for all of them.
  client:request(request.method, request.params, function(problem, result)
    unanswered = vim.tbl_filter(function(other) return other ~= request end, unanswered)
    if problem then
      (request.on_error or fail)(problem)
    elseif request.on_result then
      request.on_result(result)
    end
  end)
end

local function set_state(state)
  status.state, status.starting = state, false
  input.show_queue(state and state.queue or {})
  status.changed()
end

local function refresh()
  send({ method = "session/state", on_result = set_state })
end

local function take_back(items)
  input.restore(vim.tbl_filter(function(item)
    local new = not restored[item.id]
    restored[item.id] = true
    return new
  end, items or {}))
end

local events = { compaction_end = refresh }

function events.turn_end(event)
  status.state.contextUsage = event.contextUsage
  status.changed()
end

function events.model_select(event)
  status.state.model = event.model
  events.turn_end(event)
end

function events.phase_changed(event)
  status.state.phase = event.phase
  status.changed()
end

function events.queue_update(event)
  status.state.queue = event.items
  set_state(status.state)
end

function events.tool_execution_end()
  buffers.reload()
end

function events.agent_settled(event)
  take_back(event.cleared)
end
events.session_shutdown = events.agent_settled

--- Ids of the open sessions that are not ours, such as child agents.
local others = {}

local function on_event(params)
  local kind = params.event.type
  if kind == "session_open" or others[params.sessionId] then
    others[params.sessionId] = kind ~= "session_shutdown" or nil
    if kind == "tool_execution_end" then
      buffers.reload()
    end
    return
  end
  if not status.state or (params.sessionId == status.state.sessionId and params.seq <= drawn_seq) then
    return
  end
  for _, handlers in ipairs({ draw.events, events }) do
    if handlers[params.event.type] then
      handlers[params.event.type](params.event)
    end
  end
end

--- Draws the current session afresh, and then calls `done`.
function M.redraw(done)
  done = done or function() end
  send({
    method = "session/snapshot",
    on_result = function(snapshot)
      drawn_seq = snapshot.seq
      draw.snapshot(snapshot)
      set_state(snapshot.state)
      done()
    end,
    on_error = function(problem)
      fail(problem)
      done()
    end,
  })
end

local function on_ready()
  others = {}
  local function go_on(problem)
    M.redraw(function()
      if problem then
        fail(problem)
      end
      local requests = waiting
      waiting, interrupted = nil, nil
      vim.tbl_map(send, requests)
    end)
  end
  if interrupted and vim.uv.fs_stat(interrupted) then
    local params = { session = interrupted }
    send({ method = "session/resume", params = params, on_result = function() go_on() end, on_error = go_on })
  else
    go_on()
  end
end

local function on_exit(code, signal)
  if vim.v.exiting ~= vim.NIL then
    return
  end
  local state, lost = status.state or {}, unanswered
  client, unanswered, interrupted = nil, {}, state.sessionFile or interrupted
  draw.interrupt_calls()
  input.restore(vim.tbl_map(function(request) return request.params end, vim.tbl_filter(function(request)
    return request.method == "session/prompt"
  end, lost)))
  take_back(state.queue)
  restored = {}
  set_state(nil)
  if restarting then
    restarting = false
    return M.open()
  end
  local how = signal ~= 0 and "signal " .. signal or "status " .. code
  local advice = interrupted and "Send a message or run :Pi to resume the session." or "Run :checkhealth pi"
  fail({ message = ("pi-rpc ended with %s. %s\nIts log: %s"):format(how, advice, vim.lsp.log.get_filename()) })
end

--- Starts the server unless it runs. Gives the reason if it cannot.
local function start()
  if client then
    return nil
  end
  local reason
  client, reason = server.start({ ready = on_ready, refused = fail, event = on_event, exit = on_exit })
  waiting, status.starting = {}, client ~= nil
  status.changed()
  return reason
end

--- Sends a request, to a new server if none runs. By default an error is shown in the chat.
function M.request(method, params, on_result, on_error)
  local reason = start()
  if reason then
    return (on_error or fail)({ message = reason })
  end
  local request = { method = method, params = params, on_result = on_result, on_error = on_error }
  table.insert(unanswered, request)
  if waiting then
    table.insert(waiting, request)
  else
    send(request)
  end
end

--- Starts a run. During one, the message steers it, or with "followUp" waits for its end.
function M.prompt(message, behavior)
  message.streamingBehavior = behavior or "steer"
  M.request("session/prompt", message, nil, function(problem)
    input.restore({ message })
    fail(problem)
  end)
end

function M.stop()
  if client then
    M.request("session/abort", nil, function(result) take_back(result.cleared) end)
  end
end

--- Makes a request after which the conversation is another, and draws that.
function M.switch(method, params, done, on_error)
  M.request(method, params, function(result)
    panel.open()
    if result.vetoed then
      return draw.note("An extension refused that.")
    end
    input.restore({ result.editorText and { text = result.editorText } })
    M.redraw(done and function() done(result) end)
  end, on_error)
end

function M.open()
  M.request("session/state", nil, set_state)
end

--- For a server that needs a new key or other flags. The session goes on.
function M.restart()
  panel.open()
  if not client then
    return M.open()
  end
  restarting = true
  client:stop(true)
end

return M
