-- Turns the protocol's messages and events into the transcript.
local scratch = require("pi.scratch")
local transcript = require("pi.transcript")
local ui = require("pi.ui")

local M = {}

local PREVIEW_LINES, PREVIEW_BYTES = 5, 1000
local TICK_MS = 1000
-- The id under which the thinking that is being streamed is kept among the calls.
local THINKING = {}
local CURES = {
  untrusted_project = "To trust it, run :Pi trust",
  session_locked = "Run :Pi takeover to move it here, or :Pi fork to go on in a copy.",
  NoModel = "Run :Pi login to sign in or give a key, or :Pi model to choose a model.",
}
CURES.AuthRequired, CURES.SessionLocked = CURES.NoModel, CURES.session_locked

--- Tool calls that have no result yet, by id.
local calls = {}
local clock = assert(vim.uv.new_timer())

function M.note(text)
  transcript.paragraph(text, "· ")
end

function M.error(text)
  transcript.paragraph(text, "✗ ")
end

--- Shows an error of the server's, and the command that cures it if there is one.
function M.problem(problem)
  local cure = CURES[problem.name or vim.tbl_get(problem, "data", "name")]
  local message, advised = problem.message:gsub("`pi%-rpc login([^`]*)`", ":Pi login%1")
  M.error(message .. (cure and advised == 0 and "\n" .. cure or ""))
end

local function one_line(text)
  local line = text:gsub("%c+", " ")
  return #line > 200 and vim.fn.strcharpart(line, 0, 200) .. "…" or line
end

local function texts(content)
  if type(content) == "string" then
    return { content }
  end
  return vim.tbl_map(function(block) return block.text or "[image]" end, content)
end

local function folded(title, body)
  local heading = "● " .. one_line(title)
  transcript.finish(transcript.heading(heading), heading, body)
end

local function show_progress(call)
  local tail = call.output:sub(-PREVIEW_BYTES):gsub("^[\128-\191]+", "")
  local lines = tail == "" and {} or scratch.lines((scratch.plain(tail):gsub("%z", " "):gsub("\n$", "")))
  local keys = ({ bash = "  gK: stop it  gb: background", agent = "  gK: stop it" })[call.tool] or ""
  local remark = (call.waiting or call.tool == "ask") and "waits for you"
    or call.started and ui.since(call.started) .. keys
  transcript.preview(call.mark, vim.list_slice(lines, math.max(1, #lines - PREVIEW_LINES + 1)), remark)
end

local function tick()
  if not next(calls) then
    clock:stop()
  end
  vim.tbl_map(show_progress, calls)
end

local function add_call(id, title)
  title = one_line(title)
  calls[id] = calls[id] or { id = id, title = title, mark = transcript.heading("○ " .. title), output = "" }
  return calls[id]
end

--- `start` is the event, or a snapshot's copy of it.
local function start_call(start)
  local call = add_call(start.toolCallId, start.title)
  call.tool, call.started, call.output = start.toolName, start.startedAt or os.time() * 1000, start.output or ""
  show_progress(call)
  if not clock:is_active() then
    clock:start(TICK_MS, TICK_MS, vim.schedule_wrap(tick))
  end
end

local function add_output(id, delta)
  local call = calls[id]
  if call then
    -- A command's result repeats its output. A child's steps and the thinking come only here.
    local whole = id == THINKING or call.tool == "agent"
    call.output = (whole and call.output or call.output:sub(-PREVIEW_BYTES)) .. delta
    show_progress(call)
  end
end

--- A call's clock stands while it waits for approval, and starts again after it.
function M.set_waiting(id, waiting)
  local call = calls[id]
  if call then
    call.waiting, call.started = waiting, os.time() * 1000
    show_progress(call)
  end
end

--- The running calls of these tools: the one under the cursor, or else all of them.
function M.running(tools)
  local running = vim.tbl_filter(function(call)
    return vim.list_contains(tools, call.tool) and not call.waiting
  end, vim.tbl_values(calls))
  table.sort(running, function(one, other) return one.mark < other.mark end)
  local pointed = vim.tbl_filter(function(call) return transcript.at_cursor(call.mark) end, running)
  return #pointed > 0 and pointed or running
end

--- The server caps a result, so it can be shown whole.
local function end_call(id, result, failed)
  local call = calls[id]
  if not call then
    return
  end
  calls[id] = nil
  local patch = type(result.details) == "table" and result.details.patch
  local output = type(patch) == "string" and patch:gsub("^.-\n@@ ", "@@ ", 1)
    or scratch.plain(table.concat(texts(result.content), "\n"))
  if call.tool == "agent" and call.output ~= "" then
    output = call.output .. "\n" .. output
  end
  local sign = result.denied and "✗ Denied: " or failed and "✗ " or "● "
  transcript.finish(call.mark, sign .. call.title, (output:gsub("\n$", "")))
end

local function start_thinking(text)
  start_call({ toolCallId = THINKING, title = "Thinking", output = text })
end

local function end_thinking()
  end_call(THINKING, { content = calls[THINKING] and calls[THINKING].output })
end

--- Closes the calls that will never have a result.
function M.interrupt_calls()
  end_thinking()
  for _, id in ipairs(vim.tbl_keys(calls)) do
    end_call(id, { content = "Interrupted." }, true)
  end
end

local function ending(message)
  if message.stopReason == "aborted" then
    M.note("Stopped.")
  elseif message.stopReason == "length" then
    M.note("The reply reached the model's output limit.")
  end
end

local roles = {}

function roles.user(message)
  local content = type(message.content) == "string" and { { text = message.content } } or message.content
  for index, block in ipairs(content) do
    if block.attachment then
      folded("Attached " .. block.attachment.title, block.text)
    elseif block.text or not vim.tbl_get(content, index - 1, "attachment") then
      transcript.paragraph(block.text or "[image]", "❯ ")
    end
  end
end

--- `next_call` gives the snapshot's description of each stored call in turn.
function roles.assistant(message, next_call)
  for index, block in ipairs(message.content) do
    if block.type == "text" then
      transcript.paragraph(block.text)
    elseif block.type == "thinking" and message.stopReason == "pending" and index == #message.content then
      start_thinking(block.thinking)
    elseif block.type == "thinking" then
      folded("Thinking", (block.thinking:gsub("\n$", "")))
    elseif block.type == "toolCall" then
      local call = next_call()
      if call and message.stopReason == "toolUse" then
        add_call(block.id, call.title)
        if call.status == "interrupted" then
          end_call(block.id, { content = "Interrupted." }, true)
        end
      end
    end
  end
  if message.stopReason == "error" then
    M.error(message.errorMessage or "The reply failed.")
  end
  ending(message)
end

function roles.toolResult(message)
  end_call(message.toolCallId, message, message.isError)
end

function roles.bashExecution(message)
  folded("!" .. message.command, message.output)
end

function roles.custom(message)
  if message.display then
    M.note(table.concat(texts(message.content), "\n"))
  end
end

function roles.compactionSummary(message)
  folded("Summary of earlier work", message.summary)
end
roles.branchSummary = roles.compactionSummary

local function draw_message(message, next_call)
  if roles[message.role] then
    roles[message.role](message, next_call)
  end
end

function M.snapshot(snapshot)
  local state = snapshot.state
  calls = {}
  transcript.clear()
  vim.tbl_map(M.events.diagnostic, state.diagnostics)
  if snapshot.nextCursor then
    M.note("To see the earlier messages, run :Pi earlier")
  end
  local stored_calls = vim.iter(snapshot.toolCalls)
  local function next_call() return stored_calls:next() end
  for _, message in ipairs(snapshot.messages) do
    draw_message(message, next_call)
  end
  vim.tbl_map(start_call, snapshot.runningTools)
  for _, request in ipairs(snapshot.pendingApprovals) do
    M.set_waiting(request.toolCallId, true)
  end
  if snapshot.streamingMessage then
    return draw_message(snapshot.streamingMessage, next_call) -- Its text must stay last, to be continued.
  end
  if state.modelFallbackMessage then
    M.note(state.modelFallbackMessage)
  end
  if state.interrupted then
    M.note("This run was interrupted. To go on with it, run :Pi retry")
  end
  if state.modelProblem then
    M.problem(state.modelProblem)
  end
end

--- What to draw for each type of event.
M.events = { tool_execution_start = start_call }

local pieces = {
  text_start = function() transcript.paragraph("") end,
  text_delta = function(piece) transcript.append(piece.delta) end,
  thinking_start = function() start_thinking() end,
  thinking_delta = function(piece) add_output(THINKING, piece.delta) end,
  thinking_end = end_thinking,
}

function M.events.message_update(event)
  local piece = event.assistantMessageEvent
  if pieces[piece.type] then
    pieces[piece.type](piece)
  end
end

function M.events.message_end(event)
  if event.message.role == "assistant" then
    end_thinking()
    ending(event.message) -- Its blocks came as updates.
  else
    draw_message(event.message)
  end
end

function M.events.tool_execution_update(event)
  add_output(event.toolCallId, event.delta)
end

function M.events.tool_execution_end(event)
  end_call(event.toolCallId, event.result, event.isError)
end

function M.events.agent_settled(event)
  if event.error then
    M.error(event.error.message .. "\nTo go on, run :Pi retry")
  end
  if #(event.changedFiles or {}) > 0 then
    M.note(("Changed %s. :Pi diff shows how."):format(ui.count(#event.changedFiles, "file")))
  end
end

function M.events.job_end(event)
  local job = event.job
  local how = job.exitCode and "ended with status " .. job.exitCode or "was stopped"
  ui.say(("%s %s: %s"):format(job.jobId, how, job.command))
end

function M.events.auto_retry_start(event)
  M.note(("%s\nTrying again (%d of %d)."):format(event.errorMessage, event.attempt, event.maxAttempts))
end

function M.events.compaction_end(event)
  if event.result then
    roles.compactionSummary(event.result)
  elseif event.errorMessage and event.reason ~= "manual" then -- A request's failure is in its answer.
    M.error(event.errorMessage)
  end
end

function M.events.diagnostic(event)
  local show = (event.severity or event.level) == "error" and M.error or M.note
  local place = event.path and not event.message:find(event.path, 1, true) and event.path .. ": " or ""
  show(place .. event.message .. (CURES[event.code] and "\n" .. CURES[event.code] or ""))
end
M.events.notice = M.events.diagnostic

function M.events.extension_error(event)
  M.error(event.extensionPath .. ": " .. event.error)
end

return M
