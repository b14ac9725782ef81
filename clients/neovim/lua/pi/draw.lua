-- Turns the protocol's messages and events into the transcript.
local scratch = require("pi.scratch")
local transcript = require("pi.transcript")

local M = {}

local PREVIEW_LINES, PREVIEW_BYTES = 5, 1000
local THINKING = "· "

--- Tool calls that have no result yet, by id.
local calls = {}

function M.note(text)
  transcript.paragraph(text, "· ")
end

function M.error(text)
  transcript.paragraph(text, "✗ ")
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

local function start_call(id, title)
  title = one_line(title)
  calls[id] = { title = title, mark = transcript.heading("○ " .. title), tail = "" }
end

--- The server caps a result, so it can be shown whole.
local function end_call(id, result, failed)
  local call = calls[id]
  if not call then
    return
  end
  calls[id] = nil
  local patch = type(result.details) == "table" and result.details.patch
  local output = type(patch) == "string" and patch or table.concat(texts(result.content), "\n")
  transcript.finish(call.mark, (failed and "✗ " or "● ") .. call.title, (output:gsub("\n$", "")))
end

--- Closes the calls that will never have a result.
function M.interrupt_calls()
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
  for _, block in ipairs(content) do
    if block.attachment then
      folded("Attached " .. block.attachment.title, block.text)
    else
      transcript.paragraph(block.text or "[image]", "❯ ")
    end
  end
end

--- `next_call` gives the snapshot's description of each stored call in turn.
function roles.assistant(message, next_call)
  for _, block in ipairs(message.content) do
    if block.type == "text" then
      transcript.paragraph(block.text)
    elseif block.type == "thinking" then
      transcript.paragraph(block.thinking, THINKING)
    elseif block.type == "toolCall" then
      local call = next_call()
      if call and message.stopReason == "toolUse" then
        start_call(block.id, call.title)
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
  calls = {}
  transcript.clear()
  vim.tbl_map(M.events.diagnostic, snapshot.state.diagnostics)
  if snapshot.state.modelFallbackMessage then
    M.note(snapshot.state.modelFallbackMessage)
  end
  local stored_calls = vim.iter(snapshot.toolCalls)
  local function next_call() return stored_calls:next() end
  for _, message in ipairs(snapshot.messages) do
    draw_message(message, next_call)
  end
  if snapshot.streamingMessage then
    draw_message(snapshot.streamingMessage, next_call)
  elseif snapshot.state.phase == "idle" then
    M.interrupt_calls()
  end
end

--- What to draw for each type of event.
M.events = {}

function M.events.message_update(event)
  local piece = event.assistantMessageEvent
  local kind, stage = piece.type:match("^(%a+)_(%a+)$")
  if kind ~= "text" and kind ~= "thinking" then
    return
  end
  local prefix = kind == "thinking" and THINKING or nil
  if stage == "start" then
    transcript.paragraph("", prefix)
  elseif stage == "delta" then
    transcript.append(piece.delta, prefix)
  end
end

function M.events.message_end(event)
  if event.message.role == "assistant" then
    ending(event.message) -- Its blocks came as updates.
  else
    draw_message(event.message)
  end
end

function M.events.tool_execution_start(event)
  start_call(event.toolCallId, event.title)
end

function M.events.tool_execution_update(event)
  local call = calls[event.toolCallId]
  if call then
    call.tail = (call.tail .. event.delta):sub(-PREVIEW_BYTES):gsub("^[\128-\191]+", "")
    local lines = scratch.lines(call.tail:gsub("%z", " "):gsub("\n$", ""))
    transcript.preview(call.mark, vim.list_slice(lines, math.max(1, #lines - PREVIEW_LINES + 1)))
  end
end

function M.events.tool_execution_end(event)
  end_call(event.toolCallId, event.result, event.isError)
end

function M.events.agent_settled(event)
  if event.error then
    M.error(event.error.message)
  end
end

function M.events.auto_retry_start(event)
  M.note(("%s\nTrying again (%d of %d)."):format(event.errorMessage, event.attempt, event.maxAttempts))
end

function M.events.compaction_end(event)
  if event.result then
    M.note("The context was compacted.")
  elseif event.errorMessage and event.reason ~= "manual" then -- A request's failure is in its answer.
    M.error(event.errorMessage)
  end
end

function M.events.diagnostic(event)
  local show = (event.severity or event.level) == "error" and M.error or M.note
  show(event.path and event.path .. ": " .. event.message or event.message)
end
M.events.notice = M.events.diagnostic

function M.events.extension_error(event)
  M.error(event.extensionPath .. ": " .. event.error)
end

return M
