-- Opening the file that the chat or a diff names.
local buffers = require("pi.buffers")
local status = require("pi.status")
local ui = require("pi.ui")
local api = vim.api

local M = {}

-- From the most to the least particular: a Markdown link, a Python traceback, a quotation and a word.
local SHAPES = { "%b[]%(<?([^()<>]+)>?%)", '"([^"]+)", line (%d+)', "`([^`]+)`", "([^%s`'\"()<>%[%],;*]+)" }

--- The place that a text such as `a.py:3`, `a.py#L3` or `file:///a.py` names, if the file exists.
local function place(text, line)
  text = text:gsub("^@", ""):gsub("[.:!?]+$", "")
  local path, number = text:match("^(.-):(%d+)")
  if not path then
    path, number = text:match("^(.-)#L(%d+)")
  end
  path = path or text
  for _, name in ipairs({ path, vim.uri_decode((path:gsub("^file://", ""))) }) do
    name = status.absolute(name)
    if vim.fn.filereadable(name) == 1 then
      return { path = name, line = tonumber(line or number) }
    end
  end
end

--- The first place in `text`, or with `column` the one that is there.
local function find(text, column)
  for _, shape in ipairs(SHAPES) do
    local from, to, name, line = text:find(shape)
    while from do
      local found = (not column or (from <= column and column <= to)) and place(name, line)
      if found then
        return found
      end
      from, to, name, line = text:find(shape, to + 1)
    end
  end
end

--- The place of the cursor's line in a diff. A call's heading or a `+++` line names the file.
local function in_diff()
  local in_chat, cursor = vim.bo.filetype == "pichat", vim.fn.line(".")
  local offset, line = 0, nil
  for number = cursor, 1, -1 do
    local text, in_output = vim.fn.getline(number):gsub("^│ ", "")
    local name = not in_chat and text:match("^%+%+%+ b/([^\t]+)")
    if name or (in_chat and in_output == 0) then
      local found = line and (name and place(name) or find(text))
      return found and { path = found.path, line = line }
    elseif not line and text:find("^@@ %-%S+ %+%d") then
      line = tonumber(text:match("%+(%d+)")) + offset
    elseif number < cursor and text:find("^[ +]") then
      offset = offset + 1
    end
  end
end

--- The window that the user edits in, which is made if only the chat is left.
local function editing_window()
  local candidates = vim.list_extend({ buffers.window() }, api.nvim_tabpage_list_wins(0))
  return vim.iter(candidates):find(function(window)
    return vim.bo[api.nvim_win_get_buf(window)].buftype == "" and not vim.wo[window].winfixbuf
  end) or api.nvim_open_win(api.nvim_create_buf(true, false), false, { split = "left", win = -1 })
end

local function open(found)
  api.nvim_set_current_win(editing_window())
  vim.cmd("normal! m'")
  local buffer = buffers.find(found.path) or vim.fn.bufadd(found.path)
  vim.bo[buffer].buflisted = true
  vim.cmd("hide buffer " .. buffer)
  if found.line then
    api.nvim_win_set_cursor(0, { math.max(1, math.min(found.line, vim.fn.line("$"))), 0 })
    vim.cmd("normal! ^zvzz")
  end
end

local function follow()
  local text = api.nvim_get_current_line()
  local found = find(text, vim.fn.col(".")) or in_diff() or find(text)
  if found then
    return open(found)
  end
  ui.warn("This line names no file.")
end

--- On a call's heading Enter works the fold, and anywhere else it follows.
local function enter()
  if vim.fn.foldclosed(".") ~= -1 then
    vim.cmd.foldopen()
  elseif vim.bo.filetype == "pichat" and vim.fn.foldlevel(".") > 0 and not vim.fn.getline("."):find("^│") then
    vim.cmd.foldclose()
  else
    follow()
  end
end

function M.map_keys(buffer)
  vim.keymap.set("n", "<CR>", enter, { buffer = buffer, desc = "Open the fold or the file" })
  for _, key in ipairs({ "gf", "gF" }) do
    vim.keymap.set("n", key, follow, { buffer = buffer, desc = "Open the file at its line" })
  end
end

return M
