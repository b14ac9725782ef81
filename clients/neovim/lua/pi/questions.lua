-- The server's questions to the user: approvals, and extensions' dialogs.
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

--- The cursor stays where it is, so that keys meant for a file cannot answer.
local function show(request)
  local filetype, text = describe(request)
  local lines = scratch.lines((text:gsub("\n$", "")))
  local above = panel.open()
  local window = panel.split(view(filetype, lines), { split = "below", win = above }, {
    winbar = "%#WarningMsg#Allow " .. scratch.literal(request.toolName) .. "?",
    statusline = " gy: allow  gY: always  gn: deny" .. (request.patch and "  gd: compare" or "") .. "%=%P ",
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

--- Neovim does not tell a handler its request's id, so `$/cancelRequest` cannot be matched
--- with an approval. The end of its call says as much.
function M.withdraw(call_id)
  if open and open.request.toolCallId == call_id then
    M.answer("deny")
  end
end

--- The lines of a patch's hunks, without those that start with `other`.
local function side(patch, other)
  local lines = {}
  for _, line in ipairs(scratch.lines(patch:match("\n(@@.*)\n") or "")) do
    local sign = line:sub(1, 1)
    if sign ~= other and sign ~= "\\" then
      table.insert(lines, sign == "@" and line or line:sub(2))
    end
  end
  return lines
end

--- Shows the open approval again: side by side if it is a patch. Gives whether there is one.
function M.review()
  if not open then
    return false
  end
  local request = open.request
  if not request.patch then
    if not api.nvim_buf_is_loaded(open.buffers[#open.buffers]) then
      show(request)
    end
    return true
  end
  local filetype = vim.filetype.match({ filename = tostring(request.args.path) }) or ""
  vim.cmd("tab sbuffer " .. view(filetype, side(request.patch, "+")))
  vim.wo[0][0].winbar = "Now"
  vim.cmd.diffthis()
  api.nvim_set_current_win(panel.split(view(filetype, side(request.patch, "-")), { split = "right" }, {
    winbar = "Proposed (gy: allow  gY: always  gn: deny)",
  }))
  vim.cmd.diffthis()
  return true
end

function M.dialog(_, dialog)
  local prompt = dialog.title .. (dialog.message and " " .. dialog.message or "")
  local value = await(function(done)
    if dialog.kind == "confirm" then
      vim.ui.select({ "Yes", "No" }, { prompt = prompt }, function(choice) done(choice == "Yes") end)
    elseif dialog.kind == "select" then
      vim.ui.select(dialog.options, { prompt = prompt }, done)
    elseif dialog.kind == "editor" then
      vim.ui.input({ prompt = dialog.title .. " ", default = dialog.message }, done)
    else
      vim.ui.input({ prompt = prompt .. " " }, done)
    end
  end)
  return value == nil and vim.empty_dict() or { value = value }
end

return M
