-- The chat buffer. The cost of a write depends on its text, and not on what came before.
local colours = require("pi.colours")
local scratch = require("pi.scratch")
local api = vim.api

local M = {}

-- Neovim copies and redraws a whole line at each change to it, so longer ones are broken.
local LINE_BYTES = 4000
local OUTPUT_PREFIX = "│ "
-- A diff of up to this many lines starts unfolded.
local SHORT_DIFF = 30

local namespace = api.nvim_create_namespace("pi.transcript")
local buffer

function M.buffer()
  if not (buffer and api.nvim_buf_is_loaded(buffer)) then
    buffer = scratch.create("pichat", "pi://chat")
    vim.bo[buffer].undolevels = -1
    vim.bo[buffer].modifiable = false
  end
  return buffer
end

local function last_line()
  return api.nvim_buf_get_lines(M.buffer(), -2, -1, true)[1]
end

--- Folds are made by hand, because 'foldexpr' is not evaluated while the user types.
local function fold(window, first, last)
  if last > first and vim.wo[window].foldmethod == "manual" then
    api.nvim_win_call(window, function()
      vim.cmd.fold({ range = { first, last } })
      if last - first <= SHORT_DIFF and vim.startswith(vim.fn.getline(first + 1), OUTPUT_PREFIX .. "@@ ") then
        vim.cmd.foldopen({ range = { first } })
      end
    end)
  end
end

--- A window follows the end unless the user is in it and has moved up.
local function followers()
  local count = api.nvim_buf_line_count(M.buffer())
  return vim.tbl_filter(function(window)
    return window ~= api.nvim_get_current_win() or api.nvim_win_get_cursor(window)[1] == count
  end, vim.fn.win_findbuf(buffer))
end

--- Replaces lines, perhaps as a fold.
local function set_lines(first, last, lines, folded)
  local following = followers()
  vim.bo[buffer].modifiable = true
  api.nvim_buf_set_lines(buffer, first, last, false, lines)
  vim.bo[buffer].modifiable = false
  colours.notice(buffer, lines)
  for _, window in ipairs(folded and vim.fn.win_findbuf(buffer) or {}) do
    fold(window, first + 1, first + #lines)
  end
  for _, window in ipairs(following) do
    api.nvim_win_set_cursor(window, { api.nvim_buf_line_count(buffer), #last_line() })
  end
end

local function split(text, prefix)
  local lines = {}
  for _, line in ipairs(scratch.lines(text)) do
    local from = 1
    repeat
      local to = from + LINE_BYTES
      while (line:byte(to) or 0) >= 0x80 and line:byte(to) < 0xC0 do -- Inside a character.
        to = to + 1
      end
      table.insert(lines, (#lines > 0 and prefix or "") .. line:sub(from, to - 1))
      from = to
    until from > #line
  end
  return lines
end

function M.clear()
  api.nvim_buf_clear_namespace(M.buffer(), namespace, 0, -1)
  set_lines(0, -1, {})
end

--- Continues the last line.
function M.append(text)
  set_lines(-2, -1, split(last_line() .. text))
end

--- Starts a paragraph, each line of which starts with `prefix`.
function M.paragraph(text, prefix)
  local lines = split((prefix or "") .. text, prefix)
  if last_line() ~= "" then
    table.insert(lines, 1, "")
  elseif api.nvim_buf_line_count(buffer) == 1 then
    return set_lines(0, -1, lines)
  end
  set_lines(-1, -1, lines)
end

--- Adds a line under which output will go, and gives its mark.
function M.heading(line)
  M.paragraph(line)
  return api.nvim_buf_set_extmark(buffer, namespace, api.nvim_buf_line_count(buffer) - 1, 0, {})
end

local function row_of(mark)
  return api.nvim_buf_get_extmark_by_id(M.buffer(), namespace, mark, {})[1]
end

--- Whether the cursor is on a heading.
function M.at_cursor(mark)
  return api.nvim_get_current_buf() == buffer and row_of(mark) == vim.fn.line(".") - 1
end

--- Neovim scrolls to the cursor, but not to the virtual lines under it.
local function reveal_end(window)
  api.nvim_win_call(window, function()
    local under = api.nvim_win_text_height(window, { start_row = vim.fn.line("$") - 1 }).fill
    local hidden = math.min(vim.fn.winline() + under - vim.fn.winheight(0), vim.fn.winline() - 1)
    if hidden > 0 then
      vim.cmd.normal({ hidden .. vim.keycode("<C-e>"), bang = true })
    end
  end)
end

--- Shows `lines` of output and then `remark` under a heading, in place of the last that were shown there.
function M.preview(mark, lines, remark)
  local row = row_of(mark)
  if row then
    local shown = vim.tbl_map(function(line) return { { OUTPUT_PREFIX .. line, "piNote" } } end, lines)
    shown[#shown + 1] = remark and { { "  " .. remark, "piRunning" } }
    api.nvim_buf_set_extmark(buffer, namespace, row, 0, { id = mark, virt_lines = shown })
    vim.tbl_map(reveal_end, followers())
  end
end

--- Rewrites a heading, and folds `output` under it.
function M.finish(mark, line, output)
  local row = row_of(mark)
  if row then
    api.nvim_buf_del_extmark(buffer, namespace, mark)
    local lines = output == "" and {} or split(OUTPUT_PREFIX .. output, OUTPUT_PREFIX)
    set_lines(row, row + 1, vim.list_extend({ line }, lines), true)
  end
end

--- Folds all output in a window that has just opened.
function M.fold_all(window)
  api.nvim_win_call(window, function() vim.cmd("normal! zE") end)
  local lines, heading = api.nvim_buf_get_lines(buffer, 0, -1, true), 1
  for number, line in ipairs(lines) do
    if not vim.startswith(line, OUTPUT_PREFIX) then
      heading = number
    elseif not vim.startswith(lines[number + 1] or "", OUTPUT_PREFIX) then
      fold(window, heading, number)
    end
  end
end

function M.foldtext()
  local heading, count = vim.fn.getline(vim.v.foldstart), vim.v.foldend - vim.v.foldstart
  local size = ("  ▸ %d line%s"):format(count, count == 1 and "" or "s")
  local room = api.nvim_win_get_width(0) - api.nvim_strwidth(size)
  heading = scratch.fit(heading, room)
  return { { heading, vim.startswith(heading, "✗") and "piError" or "piTool" }, { size, "piNote" } }
end

return M
