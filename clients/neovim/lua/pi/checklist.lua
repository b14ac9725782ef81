-- A window of rows to tick.
local scratch = require("pi.scratch")
local api = vim.api

local M = {}

--- Calls `accepted` with the values of the ticked rows, unless the user closes the window.
---@param rows { value: any, text: string, ticked: boolean, fixed: boolean }[]
function M.open(title, rows, accepted)
  local buffer = scratch.view("pichecklist", {})
  local function fill()
    vim.bo[buffer].modifiable = true
    api.nvim_buf_set_lines(buffer, 0, -1, true, vim.tbl_map(function(row)
      return (row.fixed and " -  " or row.ticked and "[x] " or "[ ] ") .. scratch.label(row.text)
    end, rows))
    vim.bo[buffer].modifiable = false
  end
  fill()
  vim.cmd.stopinsert()
  local width = math.min(100, vim.o.columns - 4)
  local window = api.nvim_open_win(buffer, true, {
    relative = "editor",
    width = width,
    height = 1,
    row = math.floor(vim.o.lines / 5),
    col = math.floor((vim.o.columns - width) / 2) - 1,
    style = "minimal",
    border = "rounded",
    title = " " .. title .. " ",
    footer = " x: tick  a: all or none  Enter: go on  q: cancel ",
  })
  vim.wo[window][0].wrap, vim.wo[window][0].linebreak, vim.wo[window][0].cursorline = true, true, true
  api.nvim_win_set_height(window, math.min(api.nvim_win_text_height(window, {}).all, math.floor(vim.o.lines * 0.6)))

  local function tick(some)
    local all = vim.iter(some):all(function(row) return row.ticked or row.fixed end)
    for _, row in ipairs(some) do
      row.ticked = not all and not row.fixed
    end
    fill()
  end
  local function close() api.nvim_buf_delete(buffer, { force = true }) end
  for key, action in pairs({
    x = function() tick({ rows[vim.fn.line(".")] }) end,
    a = function() tick(rows) end,
    q = close,
    ["<Esc>"] = close,
    ["<CR>"] = function()
      close()
      accepted(vim.iter(rows):map(function(row) return row.ticked and row.value or nil end):totable())
    end,
  }) do
    vim.keymap.set("n", key, action, { buffer = buffer, nowait = true })
  end
end

return M
