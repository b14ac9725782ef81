-- The conversation: starts the server on demand, follows its events, and resumes after a crash or a quit.
local attachments = require("pi.attachments")
local buffers = require("pi.buffers")
local draw = require("pi.draw")
local input = require("pi.input")
local leftovers = require("pi.leftovers")
local panel = require("pi.panel")
local server = require("pi.server")
local status = require("pi.status")
local ui = require("pi.ui")

local M = {}

-- How many messages are drawn at first, and how many more by each `:Pi earlier`.
local PAGE = 200
-- How long a change to the input may be only in memory.
local KEEP_MS = 300

local client
--- Requests that wait for the server to be ready. Nil once it is.
local waiting
--- Requests that have no answer yet, in order.
local unanswered = {}
--- The session that the last server had, for the next to resume.
local interrupted
--- The file of the session that was last found open in another process.
local locked
--- The last event that the transcript had when it was redrawn, and how many messages that drew at most.
local drawn_seq, shown = 0, PAGE
--- Ids of the queued messages that are back in the input, since each resume offers them again.
local returned = {}
--- Ids of the open sessions that are not ours, such as child agents.
local others = {}
--- What to do when the server has ended, if we asked it to.
local after_exit
--- The directory that the first server started in.
local directory

function M.fail(problem)
  if vim.tbl_get(problem, "data", "name") == "SessionLocked" then
    locked = problem.data.path
  end
  pcall(panel.open) -- Not in the command-line window.
  draw.problem(problem)
end

local function send(request)
  local params = request.params
  if request.message then
    params = vim.tbl_extend("error", attachments.to_params(request.message), params)
  end
  -- With no buffer named, Neovim first sends the changes that it holds back for all of them.
  client:request(request.method, params, function(problem, result)
    unanswered = vim.tbl_filter(function(other) return other ~= request end, unanswered)
    if problem then
      local report = request.on_error or M.fail
      input.restore({ request.message })
      report(problem)
    elseif request.on_result then
      request.on_result(result)
    end
  end)
end

function M.set_state(state)
  status.state, status.starting = state, false
  input.show_queue(state and state.queue or {})
  status.changed()
end

local function take_back(items)
  local new = vim.tbl_filter(function(item) return not returned[item.id] end, items)
  for _, item in ipairs(new) do
    returned[item.id or item] = true
  end
  input.restore(vim.tbl_map(attachments.from_item, new))
end

--- The messages that the server has not yet accepted.
local function unsent()
  return vim.iter(unanswered):map(function(request) return request.message end):totable()
end

--- What each type of event changes in the state.
local changes = {}

function changes.turn_end(event, state) state.contextUsage = event.contextUsage end
function changes.phase_changed(event, state) state.phase = event.phase end
function changes.plan_update(event, state) state.plan = event.plan end
function changes.queue_update(event, state) state.queue = event.items end
function changes.session_info_changed(event, state) state.name = event.name end
function changes.thinking_level_changed(event, state) state.thinkingLevel = event.level end
function changes.compaction_end() M.peek("session/state", nil, M.set_state) end
changes.model_select = changes.compaction_end
function changes.job_start(event) table.insert(status.jobs, event.job) end
function changes.attempts_start(event) status.attempts = event.attempts end
function changes.attempt_update(event) status.attempts[event.attempt.number] = event.attempt end

function changes.job_end(event)
  status.jobs = vim.tbl_filter(function(job) return job.jobId ~= event.job.jobId end, status.jobs)
end

function changes.attempts_end(event)
  local result = event.result
  status.attempts = result.winner and {} or result.attempts
  if result.error then
    draw.error(result.error.message)
  end
  if result.winner then
    draw.note(("Attempt %d was applied. :Pi undo takes it back."):format(result.winner))
  elseif result.outcome ~= "error" then
    draw.note("Nothing is applied yet. Run :Pi compare, and then :Pi apply or :Pi discard.")
  end
end

function changes.session_shutdown(event, state)
  if event.reason == "takenOver" then
    locked, state.queue = state.sessionFile, {} -- The queue went with the session.
    after_exit = function()
      draw.problem({ name = "SessionLocked", message = "Another process has taken this session over." })
    end
    client:stop()
  end
end

local function on_event(params)
  local event, state = params.event, status.state
  if vim.list_contains({ "tool_execution_end", "job_end", "attempts_end" }, event.type) then
    buffers.reload()
  end
  if event.type == "session_open" or others[params.sessionId] then
    others[params.sessionId] = event.type ~= "session_shutdown" or nil
  elseif event.type == "input_returned" and event.reason == "rewound" then
    input.rewind(attachments.from_item(event.items[1]))
  elseif event.type == "input_returned" then
    take_back(event.items)
  elseif state and (params.sessionId ~= state.sessionId or params.seq > drawn_seq) then
    state.cost = params.cost or state.cost
    if draw.events[event.type] then
      draw.events[event.type](event)
    end
    if changes[event.type] then
      changes[event.type](event, state)
    end
    if changes[event.type] or params.cost then
      M.set_state(state)
    end
  end
end

--- Lets go of the attempts that wait to be applied. Their copies are kept if they hold work.
function M.close_attempts()
  for _, attempt in ipairs(status.attempts) do
    if others[attempt.sessionId] then
      M.peek("session/close", { sessionId = attempt.sessionId })
    end
  end
  status.attempts = {}
  status.changed()
end

--- Draws the current session afresh, and then calls `done`.
function M.redraw(done)
  done = done or function() end
  send({
    method = "session/snapshot",
    params = { history = true, limit = shown },
    on_result = function(snapshot)
      if status.state and status.state.sessionId ~= snapshot.state.sessionId then
        M.close_attempts()
      end
      for _, diagnostic in ipairs(snapshot.state.diagnostics) do
        locked = diagnostic.code == "session_locked" and diagnostic.path or locked
      end
      drawn_seq = snapshot.seq
      draw.snapshot(snapshot)
      M.set_state(snapshot.state)
      done()
    end,
    on_error = function(problem)
      M.fail(problem)
      done()
    end,
  })
end

local function on_ready()
  local function go_on(problem)
    M.redraw(function()
      local requests = waiting
      waiting, interrupted = nil, nil
      if problem then
        -- They were meant for the session that did not open.
        input.restore(unsent())
        requests = vim.tbl_filter(function(request) return not request.message end, requests)
        unanswered = vim.list_slice(requests)
        M.fail(problem)
      end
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
  local state, expected = status.state or {}, after_exit
  draw.interrupt_calls()
  input.restore(unsent())
  take_back(state.queue or {})
  client, unanswered, others, after_exit, interrupted = nil, {}, {}, nil, state.sessionFile or interrupted
  status.jobs, status.attempts = {}, {}
  M.set_state(nil)
  if expected then
    return expected()
  end
  local how = signal ~= 0 and "signal " .. signal or "status " .. code
  local advice = interrupted and "Send a message or run :Pi to resume the session." or "Run :checkhealth pi"
  M.fail({ message = ("pi-rpc ended with %s. %s\nIts log: %s"):format(how, advice, vim.lsp.log.get_filename()) })
end

local function keep_input()
  local state, draft = status.state or { queue = {} }, input.peek()
  local messages = unsent()
  if draft.text:find("%S") or #draft.attachments > 0 then
    table.insert(messages, draft)
  end
  local items = vim.list_extend(vim.list_slice(state.queue), vim.tbl_map(attachments.to_params, messages))
  local cut_off = state.phase == "turn" and state.sessionFile or status.starting and interrupted or nil
  leftovers.keep(directory, items, cut_off)
end

local function keep_input_from_now_on()
  local due = false
  vim.api.nvim_create_autocmd("User", {
    pattern = "PiInput",
    callback = function()
      if not due then
        due = true
        vim.defer_fn(function()
          due = false
          -- A full disk must not interrupt each key. The quit reports it.
          return vim.v.exiting == vim.NIL and pcall(keep_input)
        end, KEEP_MS)
      end
    end,
  })
  vim.api.nvim_create_autocmd("VimLeavePre", {
    callback = function()
      keep_input()
      leftovers.leave(directory)
    end,
  })
end

--- Starts the server unless it runs. Gives the reason if it cannot.
local function start()
  if client then
    return nil
  end
  if not directory then
    directory = vim.fn.getcwd()
    local left = leftovers.take(directory)
    interrupted = left.session
    keep_input_from_now_on()
    take_back(left.items)
  end
  local reason
  client, reason = server.start({ ready = on_ready, refused = M.fail, event = on_event, exit = on_exit })
  waiting, status.starting = {}, client ~= nil
  status.changed()
  return reason
end

local function submit(request)
  local reason = start()
  if reason then
    input.restore({ request.message })
    return (request.on_error or M.fail)({ message = reason })
  end
  table.insert(unanswered, request)
  if waiting then
    table.insert(waiting, request)
  else
    send(request)
  end
end

--- Sends a request, to a new server if none runs. By default an error is shown in the chat.
function M.request(method, params, on_result, on_error)
  submit({ method = method, params = params, on_result = on_result, on_error = on_error })
end

--- Sends a request that the user did not ask for: it starts no server, and its failure is not shown.
function M.peek(method, params, on_result)
  if client then
    M.request(method, params, on_result, function() end)
  end
end

--- Sends a message with `method`. If it is not accepted, it returns to the input.
function M.send(method, message, params)
  submit({ method = method, message = message, params = params })
end

function M.stop()
  if client then
    M.request("session/abort")
  end
end

--- Makes a request after which the conversation is another, and draws that.
function M.switch(method, params, done, on_error)
  M.request(method, params, function(result)
    panel.open()
    if result.vetoed then
      return draw.note("An extension refused that.")
    end
    shown = PAGE
    M.redraw(done and function() done(result) end)
  end, on_error)
end

function M.earlier()
  M.request("session/state", nil, function()
    shown = shown + PAGE
    M.redraw(function() vim.api.nvim_win_set_cursor((panel.open()), { 1, 0 }) end)
  end)
end

--- Moves here the session that another process has.
function M.take_over()
  if not locked then
    return ui.warn("No session was found open in another process.")
  end
  ui.say("Asking the other process for the session…")
  M.switch("session/resume", { session = locked, takeOver = true }, function() locked = nil end)
end

--- Goes on in a copy of the session that another process has.
function M.fork()
  if not locked then
    return ui.warn("No session was found open in another process.")
  end
  M.switch("session/fork", { session = locked }, function()
    locked = nil
    draw.note("This is a copy of the session.")
  end)
end

function M.open()
  M.request("session/state", nil, M.set_state)
end

--- For a server that needs other flags or another environment. The session goes on.
function M.restart()
  panel.open()
  if not client then
    return M.open()
  end
  after_exit = M.open
  client:stop(true)
end

return M
