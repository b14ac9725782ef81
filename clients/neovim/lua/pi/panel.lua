-- The windows: the transcript, with the input under it.
local config = require("pi.config")
local input = require("pi.input")
local transcript = require("pi.transcript")
local api = vim.api

local M = {}

local INPUT_HEIGHT, LOW_INPUT_HEIGHT, LOW_SCREEN = 5, 2, 30
-- On a narrower screen the chat goes under the files.
local COLUMNS_FOR_TWO = 80
local KEYS = { ["<C-c>"] = "stop", gy = "allow", gY = "always", gn = "deny", gd = "review" }

local function window_of(buffer)
  local window = vim.fn.bufwinid(buffer)
  return window ~= -1 and window or nil
end

function M.map_keys(buffer)
  for key, action in pairs(KEYS) do
    vim.keymap.set("n", key, "<Cmd>Pi " .. action .. "<CR>", { buffer = buffer })
  end
end

--- Opens one of the panel's windows, without entering it.
function M.split(buffer, place, options)
  local window = api.nvim_open_win(buffer, false, place)
  local plain = { number = false, relativenumber = false, list = false, spell = false, cursorline = false }
  local text = { signcolumn = "no", wrap = true, linebreak = true, winfixwidth = true, winfixbuf = true }
  for name, value in pairs(vim.tbl_extend("force", plain, text, options)) do
    vim.wo[window][0][name] = value
  end
  M.map_keys(buffer)
  return window
end

local function width()
  return math.min(config.width, math.floor(vim.o.columns / 2))
end

--- The panel keeps its width, which on a screen that shrinks would leave none for the files.
local function fit()
  for _, window in ipairs(vim.fn.win_findbuf(transcript.buffer())) do
    if api.nvim_win_get_position(window)[2] > 0 then
      api.nvim_win_set_width(window, width())
    end
  end
end

--- The rows of a window that closes under the input go to it, in spite of 'winfixheight'.
local function keep_input_height()
  local window = window_of(input.buffer())
  if window then
    local height = api.nvim_win_get_height(window)
    vim.schedule(function()
      -- With no transcript above it, the rows would go to the command line.
      if window == window_of(input.buffer()) and window_of(transcript.buffer()) then
        api.nvim_win_set_height(window, height)
      end
    end)
  end
end

local function open_transcript()
  local beside = { split = "right", win = -1, width = width() }
  local under = { split = "below", win = -1, height = math.floor(vim.o.lines * 2 / 3) }
  local window = M.split(transcript.buffer(), vim.o.columns < COLUMNS_FOR_TWO and under or beside, {
    foldmethod = "manual",
    foldtext = "v:lua.require'pi.transcript'.foldtext()",
    foldenable = true,
    foldlevel = 0,
    fillchars = "fold: ,eob: ",
    winhighlight = "Folded:Normal",
    smoothscroll = true,
    statusline = " pi  %<%{v:lua.require'pi'.statusline()}",
  })
  local group = api.nvim_create_augroup("pi.panel", {})
  api.nvim_create_autocmd("VimResized", { group = group, callback = fit })
  api.nvim_create_autocmd("WinClosed", { group = group, callback = keep_input_height })
  api.nvim_create_autocmd("WinClosed", {
    pattern = tostring(window),
    once = true,
    callback = function()
      local orphan = vim.fn.bufwinid(input.buffer())
      vim.schedule(function() pcall(api.nvim_win_close, orphan, true) end)
    end,
  })
  transcript.fold_all(window)
  api.nvim_win_set_cursor(window, { api.nvim_buf_line_count(transcript.buffer()), 0 })
  vim.keymap.set("n", "q", M.close, { buffer = transcript.buffer(), desc = "Close the chat" })
  vim.keymap.set("n", "i", M.focus, { buffer = transcript.buffer(), desc = "Write a message" })
  return window
end

local function open_input(above)
  vim.keymap.set({ "n", "i" }, "<CR>", "<Cmd>Pi send<CR>", { buffer = input.buffer() })
  local height = vim.o.lines < LOW_SCREEN and LOW_INPUT_HEIGHT or INPUT_HEIGHT
  return M.split(input.buffer(), { split = "below", win = above, height = height }, {
    winfixheight = true,
    fillchars = "eob: ",
    statusline = " Enter: send  Esc Ctrl-C: stop  Ctrl-J: new line%<",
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
