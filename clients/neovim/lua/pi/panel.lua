-- The windows: the transcript, with the input under it and the board over it.
local board = require("pi.board")
local completion = require("pi.completion")
local config = require("pi.config")
local input = require("pi.input")
local links = require("pi.links")
local transcript = require("pi.transcript")
local api = vim.api

local M = {}

local INPUT_HEIGHT, LOW_INPUT_HEIGHT, LOW_SCREEN = 5, 2, 30
-- On a narrower screen the chat goes under the files.
local COLUMNS_FOR_TWO = 80
local KEYS = {
  ["<C-c>"] = "stop",
  gy = "allow",
  gY = "always",
  gs = "save",
  gn = "deny",
  ga = "answer",
  gd = "review",
  gD = "diff all",
  gK = "kill",
  gb = "background",
}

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
  local plain = { diff = false, scrollbind = false, cursorbind = false, foldcolumn = "0", colorcolumn = "" }
  local bare = { number = false, relativenumber = false, list = false, spell = false, cursorline = false }
  local text = { signcolumn = "no", wrap = true, linebreak = true, winfixwidth = true, winfixbuf = true }
  for name, value in pairs(vim.tbl_extend("force", plain, bare, text, options)) do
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
    scrolloff = 0,
    winbar = " %<%{v:lua.require'pi.status'.settings()}",
    statusline = " pi  %<%{v:lua.require'pi'.statusline()}",
  })
  local group = api.nvim_create_augroup("pi.panel", {})
  api.nvim_create_autocmd("VimResized", { group = group, callback = fit })
  api.nvim_create_autocmd("WinClosed", { group = group, callback = keep_input_height })
  api.nvim_create_autocmd("WinClosed", {
    pattern = tostring(window),
    once = true,
    callback = function()
      for _, orphan in ipairs({ vim.fn.bufwinid(input.buffer()), vim.fn.bufwinid(board.buffer()) }) do
        vim.schedule(function() pcall(api.nvim_win_close, orphan, true) end)
      end
    end,
  })
  transcript.fold_all(window)
  api.nvim_win_set_cursor(window, { api.nvim_buf_line_count(transcript.buffer()), 0 })
  vim.keymap.set("n", "q", M.close, { buffer = transcript.buffer(), desc = "Close the chat" })
  vim.keymap.set("n", "i", M.focus, { buffer = transcript.buffer(), desc = "Write a message" })
  links.map_keys(transcript.buffer())
  return window
end

local function open_input(above)
  vim.keymap.set({ "n", "i" }, "<CR>", function()
    return vim.fn.pumvisible() == 1 and vim.fn.complete_info().selected >= 0 and "<C-y>" or "<Cmd>Pi send<CR>"
  end, { buffer = input.buffer(), expr = true })
  vim.keymap.set({ "n", "i" }, "<M-CR>", "<Cmd>Pi later<CR>", { buffer = input.buffer() })
  completion.attach(input.buffer())
  local height = vim.o.lines < LOW_SCREEN and LOW_INPUT_HEIGHT or INPUT_HEIGHT
  return M.split(input.buffer(), { split = "below", win = above, height = height }, {
    winfixheight = true,
    fillchars = "eob: ",
    statusline = " Enter: send  Esc Ctrl-C: stop  Ctrl-J: new line  @: file%<",
  })
end

--- Keeps the board over the transcript for as long as it has something to show.
local function place_board()
  if vim.fn.getcmdwintype() ~= "" then -- No window can open or close there.
    return
  end
  local rows, focus = board.update()
  local window, below = window_of(board.buffer()), window_of(transcript.buffer())
  if rows == 0 or not below then
    return window and pcall(api.nvim_win_close, window, true)
  end
  local height = math.min(rows, math.max(1, math.floor(vim.o.lines / 6)))
  if not window then
    local options = { winfixheight = true, wrap = false, scrolloff = 0, winbar = "", fillchars = "eob: " }
    options.statusline = " %{v:lua.require'pi.board'.summary()}"
    local fits
    fits, window = pcall(M.split, board.buffer(), { split = "above", win = below, height = height }, options)
    if not fits then
      return
    end
  end
  if window ~= api.nvim_get_current_win() then
    local top = math.max(1, math.min(focus - math.floor((height - 1) / 2), rows - height + 1))
    api.nvim_win_set_height(window, height)
    api.nvim_win_call(window, function() vim.fn.winrestview({ topline = top, lnum = focus }) end)
  end
end
api.nvim_create_autocmd({ "User", "TabEnter" }, {
  group = api.nvim_create_augroup("pi.board", {}),
  callback = function(event)
    if event.event == "TabEnter" or event.match == "PiStatus" then
      vim.schedule(place_board)
    end
  end,
})

--- Shows the panel in this tab page. Gives the windows of the transcript and of the input.
function M.open()
  local above = window_of(transcript.buffer()) or open_transcript()
  local below = window_of(input.buffer()) or open_input(above)
  place_board()
  return above, below
end

--- Opens the panel, with the transcript following new text again.
function M.show_end()
  api.nvim_win_set_cursor((M.open()), { api.nvim_buf_line_count(transcript.buffer()), 0 })
end

function M.focus()
  api.nvim_set_current_win(select(2, M.open()))
  vim.cmd("startinsert!")
end

function M.close()
  for _, buffer in ipairs({ board.buffer(), input.buffer(), transcript.buffer() }) do
    pcall(api.nvim_win_close, vim.fn.bufwinid(buffer), true) -- It may be closed, or the last window.
  end
end

return M
