-- The windows: the transcript, with the input under it.
local config = require("pi.config")
local input = require("pi.input")
local transcript = require("pi.transcript")
local api = vim.api

local M = {}

local INPUT_HEIGHT = 5
local KEYS = { ["<C-c>"] = "stop", gy = "allow", gY = "always", gn = "deny", gd = "review" }

local function window_of(buffer)
  local window = vim.fn.bufwinid(buffer)
  return window ~= -1 and window or nil
end

--- Opens one of the panel's windows, without entering it.
function M.split(buffer, place, options)
  local window = api.nvim_open_win(buffer, false, place)
  local plain = { number = false, relativenumber = false, list = false, spell = false, cursorline = false }
  local text = { signcolumn = "no", wrap = true, linebreak = true, winfixwidth = true, winfixbuf = true }
  for name, value in pairs(vim.tbl_extend("error", plain, text, options)) do
    vim.wo[window][0][name] = value
  end
  for key, action in pairs(KEYS) do
    vim.keymap.set("n", key, "<Cmd>Pi " .. action .. "<CR>", { buffer = buffer })
  end
  return window
end

local function open_transcript()
  local width = math.min(config.width, math.floor(vim.o.columns / 2))
  local window = M.split(transcript.buffer(), { split = "right", win = -1, width = width }, {
    foldmethod = "manual",
    foldtext = "v:lua.require'pi.transcript'.foldtext()",
    foldenable = true,
    foldlevel = 0,
    fillchars = "fold: ,eob: ",
    winhighlight = "Folded:Normal",
    smoothscroll = true,
    statusline = " pi  %{v:lua.require'pi'.statusline()}",
  })
  transcript.fold_all(window)
  api.nvim_win_set_cursor(window, { api.nvim_buf_line_count(transcript.buffer()), 0 })
  vim.keymap.set("n", "q", M.close, { buffer = transcript.buffer(), desc = "Close the chat" })
  vim.keymap.set("n", "i", M.focus, { buffer = transcript.buffer(), desc = "Write a message" })
  return window
end

local function open_input(above)
  vim.keymap.set({ "n", "i" }, "<CR>", "<Cmd>Pi send<CR>", { buffer = input.buffer() })
  return M.split(input.buffer(), { split = "below", win = above, height = INPUT_HEIGHT }, {
    winfixheight = true,
    fillchars = "eob: ",
    statusline = " Enter: send  Ctrl-J: new line  Esc Ctrl-C: stop",
  })
end

--- Shows the panel in this tab page. Gives the windows of the transcript and of the input.
function M.open()
  local above = window_of(transcript.buffer()) or open_transcript()
  return above, window_of(input.buffer()) or open_input(above)
end

function M.focus()
  api.nvim_set_current_win(select(2, M.open()))
  vim.cmd("startinsert!")
end

function M.close()
  for _, buffer in ipairs({ input.buffer(), transcript.buffer() }) do
    pcall(api.nvim_win_close, vim.fn.bufwinid(buffer), true) -- It may be closed, or the last window.
  end
end

return M
