-- Extensions' questions to the user.
local await = require("pi.await")
local scratch = require("pi.scratch")
local api = vim.api

local M = {}

--- The buffers of the open editor dialogs, by question. Neovim has no way to close a menu.
local editors = {}

local function close(buffer)
  pcall(api.nvim_buf_delete, buffer, { force = true }) -- The user may have closed it.
end

--- Several lines, as for a commit message: writing answers, and leaving declines.
local function edit(dialog, done)
  local buffer = scratch.create("text", "pi://" .. dialog.questionId)
  editors[dialog.questionId] = buffer
  api.nvim_buf_set_lines(buffer, 0, -1, true, scratch.lines(dialog.message or ""))
  vim.bo[buffer].buftype, vim.bo[buffer].bufhidden, vim.bo[buffer].modified = "acwrite", "wipe", false
  api.nvim_create_autocmd("BufWriteCmd", {
    buffer = buffer,
    callback = function()
      vim.bo[buffer].modified = false
      done(table.concat(api.nvim_buf_get_lines(buffer, 0, -1, true), "\n"))
      vim.schedule(function() close(buffer) end) -- Later, or `:wq` would go on to close another window.
    end,
  })
  api.nvim_create_autocmd("BufWipeout", {
    buffer = buffer,
    callback = function()
      editors[dialog.questionId] = nil
      done(nil)
    end,
  })
  vim.cmd.stopinsert()
  local width, height = math.min(80, vim.o.columns - 4), math.floor(vim.o.lines / 2)
  api.nvim_open_win(buffer, true, {
    relative = "editor",
    width = width,
    height = height,
    row = math.floor(height / 2) - 1,
    col = math.floor((vim.o.columns - width) / 2) - 1,
    border = "rounded",
    title = " " .. scratch.label(dialog.title) .. " ",
    footer = " :w answers  :q! declines ",
  })
end

local function put(dialog, done)
  local prompt = scratch.label(dialog.title .. (dialog.message and " " .. dialog.message or ""))
  if dialog.kind == "confirm" then
    vim.ui.select({ "Yes", "No" }, { prompt = prompt }, function(choice) done(choice == "Yes") end)
  elseif dialog.kind == "select" then
    vim.ui.select(dialog.options, { prompt = prompt, format_item = scratch.label }, done)
  elseif dialog.kind == "editor" then
    edit(dialog, done)
  else
    vim.ui.input({ prompt = prompt .. " " }, done)
  end
end

function M.ask(_, dialog)
  local value = await(function(done)
    -- CTRL-C in a menu is an error, and the server would wait for ever.
    if not pcall(put, dialog, done) then
      done(nil)
    end
  end)
  return value == nil and vim.empty_dict() or { value = value }
end

--- Closes the dialog of one question, or without an id, all of them.
function M.withdraw(question_id)
  for id, buffer in pairs(editors) do
    if id == (question_id or id) then
      close(buffer)
    end
  end
end

return M
