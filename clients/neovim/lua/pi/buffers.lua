-- The user's files as the agent sees them. Neovim's LSP client does the syncing and the edits.
local await = require("pi.await")
local api = vim.api

local M = {}

-- The server waits 2 s for diagnostics.
local DIAGNOSTICS_WAIT_MS = 1000

local function is_file(buffer)
  return api.nvim_buf_is_loaded(buffer) and vim.bo[buffer].buftype == "" and api.nvim_buf_get_name(buffer) ~= ""
end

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

--- Whole lines of the current buffer as an attachment, or nil if it is no file.
function M.attachment(first, last)
  if not is_file(0) then
    return nil
  end
  local length = #api.nvim_buf_get_lines(0, last - 1, last, true)[1]
  local range = { start = { line = first - 1, character = 0 }, ["end"] = { line = last - 1, character = length } }
  return { uri = vim.uri_from_bufnr(0), range = range }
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
