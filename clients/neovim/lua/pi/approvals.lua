-- Asking the user whether a call may run.
local await = require("pi.await")
local panel = require("pi.panel")
local scratch = require("pi.scratch")
local status = require("pi.status")
local api = vim.api

local M = {}

--- The open approval: its `request`, the `buffers` that show it, and `done`, which answers it.
local open

local function describe(request)
  if request.patch then
    return "diff", request.patch
  elseif request.toolName == "bash" and type(request.args.command) == "string" then
    return "sh", request.args.command
  end
  return "lua", vim.inspect(request.args)
end

local function view(filetype, lines)
  local buffer = scratch.view(filetype, lines)
  table.insert(open.buffers, buffer)
  return buffer
end

local function always_hint(request)
  return request.always and "  gY: always allow " .. scratch.literal(request.always) or ""
end

--- The cursor stays where it is, so that keys meant for a file cannot answer.
local function show(request)
  local filetype, text = describe(request)
  local lines = scratch.lines((text:gsub("\n$", "")))
  local above = panel.open()
  local comparison = vim.tbl_get(request, "change", "after") and "  gd: compare" or ""
  local caution = request.caution and " " .. scratch.literal(request.caution) or ""
  local subject = request.parent and request.title or request.toolName
  local hints = comparison .. always_hint(request)
  local window = panel.split(view(filetype, lines), { split = "below", win = above }, {
    winbar = "%#WarningMsg#Allow " .. scratch.literal(subject) .. "?" .. caution,
    statusline = " %{mode() ==# 'i' ? 'Esc, then ' : ''}gy: allow  gn: deny%<" .. hints .. "%=%P ",
    foldenable = false,
  })
  local height = api.nvim_win_text_height(window, {}).all + 1
  api.nvim_win_set_height(window, math.min(height, math.floor(vim.o.lines / 2)))
end

function M.approve(_, request)
  return await(function(done)
    open = { request = request, buffers = {}, done = done }
    status.asking = true
    status.changed()
    show(request)
  end)
end

--- Answers the open approval, and gives whether there was one.
function M.answer(decision, reason)
  local approval = open
  if not approval then
    return false
  end
  open, status.asking = nil, false
  approval.done({ decision = decision, reason = reason })
  for _, buffer in ipairs(approval.buffers) do
    pcall(api.nvim_buf_delete, buffer, { force = true }) -- The user may have closed it.
  end
  status.changed()
  return true
end

--- Closes the approval of one question, or without an id, whichever is open.
function M.withdraw(question_id)
  if open and open.request.questionId == (question_id or open.request.questionId) then
    M.answer("deny")
  end
end

local function compare(request)
  local change = request.change
  local filetype = vim.filetype.match({ filename = change.path }) or ""
  local function side(text) return view(filetype, scratch.lines((text:gsub("\r?\n$", "")))) end
  vim.cmd("tab sbuffer " .. side(change.before or ""))
  local name = scratch.literal(vim.fn.fnamemodify(change.path, ":~:."))
  vim.wo[0][0].winbar = change.before and name or name .. " (new)"
  panel.map_keys(0)
  vim.cmd.diffthis()
  api.nvim_set_current_win(panel.split(side(change.after), { split = "right" }, {
    winbar = "Proposed%<  gy: allow  gn: deny" .. always_hint(request),
    winfixwidth = false,
  }))
  vim.cmd.diffthis()
end

--- Shows the open approval again: side by side if it changes a file. Gives whether there is one.
function M.review()
  if not open then
    return false
  end
  if vim.tbl_get(open.request, "change", "after") then
    compare(open.request)
  elseif not api.nvim_buf_is_loaded(open.buffers[#open.buffers]) then
    show(open.request)
  end
  return true
end

return M
