-- Approvals and dialogs wait here in line. The first is shown in a window that the cursor does not enter.
local await = require("pi.await")
local config = require("pi.config")
local panel = require("pi.panel")
local scratch = require("pi.scratch")
local status = require("pi.status")
local ui = require("pi.ui")
local api = vim.api

local M = {}

-- An answer counts only this long after its question appeared, and after the last try to answer.
local PAUSE_MS = 600

---@class pi.Question
---@field request table The server's params.
---@field kind "approval"|"answer" What it needs.
---@field title string
---@field keys string The keys that answer it.
---@field notes string[] Shown over the text.
---@field text string
---@field filetype string
---@field refusal table The answer that declines.

local namespace = api.nvim_create_namespace("pi.questions")
local waiting = {}
local deaf_until = 0

local function now()
  return vim.uv.hrtime() / 1e6
end

--- A buffer that goes when its question does.
function M.view(question, filetype, lines)
  local buffer = scratch.view(filetype, lines)
  table.insert(question.buffers, buffer)
  return buffer
end

--- A buffer with all of a question.
function M.page(question)
  local lines = vim.tbl_map(function(note) return "# " .. scratch.label(note) end, question.notes)
  vim.list_extend(lines, scratch.lines((question.text:gsub("\n$", ""))))
  local buffer = M.view(question, question.filetype, lines)
  for row = 1, #question.notes do
    api.nvim_buf_set_extmark(buffer, namespace, row - 1, 0, { end_col = #lines[row], hl_group = "DiagnosticWarn" })
  end
  return buffer
end

--- The keys are in the 'winbar', which neither scrolls away nor yields to a statusline plugin.
function M.winbar(question)
  local keys = "%{mode() ==# 'i' ? 'Esc, ' : ''}" .. question.keys
  return ("%%#WarningMsg# %%<%s%%*%%= %s "):format(scratch.literal(question.title), keys)
end

local function in_sight(question)
  return vim.iter(question.buffers):any(function(buffer) return vim.fn.bufwinid(buffer) ~= -1 end)
end

local function open_window(question)
  local window = panel.split(M.page(question), { split = "below", win = (panel.open()) }, {
    winbar = M.winbar(question),
    statusline = " %{line('w$') < line('$') ? line('$') - line('w$') .. ' more lines  gd: see all' : ''}",
    foldenable = false,
    winfixheight = true,
  })
  local height = api.nvim_win_text_height(window, {}).all + 1
  api.nvim_win_set_height(window, math.min(height, math.floor(vim.o.lines * 0.4)))
end

local function show()
  local question = waiting[1]
  if question and vim.fn.getcmdwintype() ~= "" then -- No window can open there.
    api.nvim_create_autocmd("CmdwinLeave", { once = true, callback = vim.schedule_wrap(show) })
  elseif question and not in_sight(question) then
    -- If the chat has no room left, a tab page has, and `current` opens it on the user's key.
    pcall(open_window, question)
    deaf_until = now() + PAUSE_MS
  end
end

local function ring()
  if api.nvim_ui_send then
    api.nvim_ui_send("\a")
  else
    api.nvim_chan_send(vim.v.stderr, "\a")
  end
end

local function advance()
  local question = waiting[1]
  if question then
    if config.bell then
      ring()
    end
    if vim.fn.mode() ~= "c" and not vim.startswith(vim.fn.bufname(), "pi://") then
      ui.warn(("pi waits for your %s: %s"):format(question.kind, question.request.title))
    end
    show()
  end
  status.asking = question and question.kind
  status.changed()
end

--- Puts a question in line, and gives its answer. Only for the handler of a request.
---@param question pi.Question
function M.ask(question)
  for _, attempt in ipairs(status.attempts) do
    if attempt.sessionId == question.request.sessionId then
      question.title = ("Attempt %d: %s"):format(attempt.number, question.title)
    end
  end
  return await(function(done)
    question.done, question.buffers = done, {}
    table.insert(waiting, question)
    if #waiting == 1 then
      advance()
    end
  end)
end

--- Answers a question, and gives whether it was still open.
function M.answer(question, answer)
  if not vim.list_contains(waiting, question) then
    return false
  end
  local was_first = waiting[1] == question
  waiting = vim.tbl_filter(function(other) return other ~= question end, waiting)
  question.done(answer)
  local function close()
    for _, buffer in ipairs(question.buffers) do
      pcall(api.nvim_buf_delete, buffer, { force = true }) -- The user may have closed it.
    end
  end
  if vim.fn.getcmdwintype() ~= "" then
    api.nvim_create_autocmd("CmdwinLeave", { once = true, callback = vim.schedule_wrap(close) })
  else
    close()
  end
  if was_first then
    advance()
  end
  return true
end

--- Closes one question, or without an id, all of them.
function M.withdraw(question_id)
  for question in vim.iter(vim.list_slice(waiting)):rev() do
    if question.request.questionId == (question_id or question.request.questionId) then
      M.answer(question, question.refusal)
    end
  end
end

function M.first()
  return waiting[1]
end

--- Whether an answer would count now.
function M.ready()
  return waiting[1] ~= nil and now() >= deaf_until
end

--- Shows a question in a tab page of its own.
function M.enlarge(question)
  vim.cmd("tab sbuffer " .. M.page(question))
  vim.wo[0][0].winbar, vim.wo[0][0].wrap = M.winbar(question), true
  panel.map_keys(0)
  vim.keymap.set("n", "q", "<Cmd>tabclose<CR>", { buffer = 0 })
end

--- The question that a key answers: one that the user has had time to see. If there is none, it says why.
function M.current()
  local question, ready = waiting[1], M.ready()
  deaf_until = now() + PAUSE_MS
  if not question then
    return ui.warn("Nothing waits for an answer.")
  elseif not in_sight(question) then
    show()
    if not in_sight(question) then
      M.enlarge(question)
    end
    return ui.warn("Here is the question. Now answer it.")
  elseif not ready then
    return ui.warn("That came too soon to count. Read the question, and answer again.")
  end
  return question
end

return M
