-- The user's files as the agent sees them. Neovim's LSP client does the syncing and the edits.
local await = require("pi.await")
local api = vim.api

local M = {}

-- The server waits 2 s for diagnostics.
local DIAGNOSTICS_WAIT_MS = 1000

local function is_file(buffer)
  return api.nvim_buf_is_loaded(buffer) and vim.bo[buffer].buftype == "" and api.nvim_buf_get_name(buffer) ~= ""
end
M.is_file = is_file

--- Shares every file that is open, or is opened while the client lives.
function M.share(client_id)
  local function attach(buffer)
    if is_file(buffer) and vim.lsp.get_client_by_id(client_id) then
      vim.lsp.buf_attach_client(buffer, client_id)
    end
  end
  vim.tbl_map(attach, api.nvim_list_bufs())
  api.nvim_create_autocmd({ "BufReadPost", "BufNewFile", "BufFilePost", "BufWritePost" }, {
    group = api.nvim_create_augroup("pi.buffers", {}),
    callback = function(event) attach(event.buf) end,
  })
end

--- Reloads the files that changed on disk, unless that would lose typing.
function M.reload()
  for _, buffer in ipairs(api.nvim_list_bufs()) do
    if is_file(buffer) and not vim.bo[buffer].modified then
      vim.cmd("silent! checktime " .. buffer)
    end
  end
end

--- The loaded buffer of a file, under whichever of its names.
function M.find(path)
  local function real(name)
    return vim.uv.fs_realpath(name) or vim.fn.resolve(name)
  end
  return vim.iter(api.nvim_list_bufs()):find(function(buffer)
    return is_file(buffer) and real(api.nvim_buf_get_name(buffer)) == real(path)
  end)
end

--- Reads a restored file again, keeping any unsaved text. Otherwise the next write would warn that the
--- file has changed, or bring back one that was deleted.
function M.reread(path)
  local buffer = M.find(path)
  if not buffer or (not vim.bo[buffer].modified and vim.uv.fs_stat(path)) then
    return
  end
  local unsaved = vim.bo[buffer].modified and api.nvim_buf_get_lines(buffer, 0, -1, true)
  api.nvim_buf_call(buffer, function() vim.cmd("silent edit!") end)
  if unsaved and not vim.deep_equal(unsaved, api.nvim_buf_get_lines(buffer, 0, -1, true)) then
    api.nvim_buf_set_lines(buffer, 0, -1, true, unsaved)
  end
end

local last_window

local function note_window()
  if is_file(0) then
    last_window = api.nvim_get_current_win()
  end
end
note_window()
api.nvim_create_autocmd("WinLeave", { group = api.nvim_create_augroup("pi.window", {}), callback = note_window })

--- The window of the file that the user is in, or was last in.
function M.window()
  note_window()
  if last_window and api.nvim_win_is_valid(last_window) and is_file(api.nvim_win_get_buf(last_window)) then
    return last_window
  end
end

--- Where the user is, as a prompt's `cursor`.
function M.cursor()
  local window = M.window()
  return window and {
    path = api.nvim_buf_get_name(api.nvim_win_get_buf(window)),
    line = api.nvim_win_get_cursor(window)[1],
  }
end

function M.save(_, params)
  api.nvim_buf_call(vim.uri_to_bufnr(params.uri), function() vim.cmd("silent update") end)
  return vim.empty_dict()
end

local function wait_for_diagnostics(buffer)
  local listener
  await(function(done)
    listener = api.nvim_create_autocmd("DiagnosticChanged", { buffer = buffer, callback = done })
    vim.defer_fn(done, DIAGNOSTICS_WAIT_MS)
  end)
  pcall(api.nvim_del_autocmd, listener) -- It goes with its buffer.
end

local function to_lsp(diagnostic)
  local at = { line = diagnostic.lnum, character = diagnostic.col }
  return {
    range = { start = at, ["end"] = at },
    message = diagnostic.message,
    severity = diagnostic.severity,
    source = diagnostic.source,
  }
end

function M.diagnostics(_, params)
  local buffer = vim.iter(api.nvim_list_bufs()):find(function(candidate)
    return is_file(candidate) and vim.uri_from_bufnr(candidate) == params.uri
  end)
  if not buffer then
    return { diagnostics = {} }
  end
  -- The question comes before an edit and after it. Only a change is worth a wait.
  local asked_at, tick = vim.b[buffer].pi_diagnosed_tick, api.nvim_buf_get_changedtick(buffer)
  vim.b[buffer].pi_diagnosed_tick = tick
  if asked_at and asked_at ~= tick and #vim.lsp.get_clients({ bufnr = buffer }) > 1 then
    wait_for_diagnostics(buffer)
  end
  return { diagnostics = vim.tbl_map(to_lsp, vim.diagnostic.get(buffer)) }
end

return M
