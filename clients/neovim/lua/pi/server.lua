-- The pi-rpc process, as a client of Neovim's LSP machinery.
local approvals = require("pi.approvals")
local buffers = require("pi.buffers")
local config = require("pi.config")
local dialogs = require("pi.dialogs")
local questions = require("pi.questions")

local M = {}

--- Says what to do if the executable is missing.
function M.missing()
  if vim.fn.executable(config.cmd[1] or "") == 0 then
    return ("Cannot find %q. Install pi-rpc, or give its path: require('pi').setup({ cmd = { '/path/to/pi-rpc' } })")
      :format(config.cmd[1] or "")
  end
end

local function spawn(dispatchers, on)
  local rpc = vim.lsp.rpc.start(config.cmd, vim.tbl_extend("force", dispatchers, {
    on_exit = function(code, signal)
      dispatchers.on_exit(0, 0) -- Neovim's own report of a crash waits for Enter, and hides ours.
      vim.schedule(function()
        questions.withdraw()
        on.exit(code, signal)
      end)
    end,
  }))
  -- If `initialize` fails, Neovim shows a stack trace and waits for ever, so that answer is taken here.
  local request = rpc.request
  function rpc.request(method, params, callback, ...)
    return request(method, params, function(problem, ...)
      if problem and method == "initialize" then
        on.refused(problem)
        rpc.terminate()
      else
        callback(problem, ...)
      end
    end, ...)
  end
  return rpc
end

--- Starts a server, and gives its client, or nil and the reason.
---@param on { ready: function, refused: function, event: function, exit: fun(code: integer, signal: integer) }
function M.start(on)
  if M.missing() then
    return nil, M.missing()
  end
  local capabilities = vim.lsp.protocol.make_client_capabilities()
  capabilities.general.positionEncodings = { "utf-8" } -- So that a column is a byte, as in the API.
  local id = vim.lsp.start({
    name = "pi-rpc",
    cmd = function(dispatchers) return spawn(dispatchers, on) end,
    root_dir = vim.fn.getcwd(),
    capabilities = capabilities,
    init_options = {
      approvals = true,
      dialogs = true,
      save = true,
      diagnostics = true,
      fallBackToNewSession = true,
      handBack = true,
      optionalTools = { "agent", "ask", "todo", "fetch" },
    },
    handlers = {
      ["session/event"] = function(_, params) on.event(params) end,
      ["client/approve"] = approvals.approve,
      ["client/dialog"] = dialogs.ask,
      ["$/cancelRequest"] = function(_, params) questions.withdraw(params.id) end,
      ["auth/openUrl"] = function(_, params) require("pi.account").open_url(params) end,
      ["client/save"] = buffers.save,
      ["client/diagnostics"] = buffers.diagnostics,
    },
    on_init = vim.schedule_wrap(on.ready),
  }, { attach = false, reuse_client = function() return false end })
  if not id then
    return nil, "Could not start pi-rpc. Run :checkhealth pi"
  end
  buffers.share(id)
  return vim.lsp.get_client_by_id(id)
end

return M
