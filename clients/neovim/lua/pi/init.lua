-- The public interface. See `:help pi-lua`.
local M = {}

---@param options? { cmd?: string[], width?: integer, bell?: boolean }
function M.setup(options)
  for name, value in pairs(options or {}) do
    local default = require("pi.config")[name]
    assert(default ~= nil, ("pi: there is no option %q. See :help pi.setup()"):format(name))
    vim.validate(name, value, type(default))
    require("pi.config")[name] = value
  end
end

--- The model, the context in use, the cost and what the agent is doing. Empty while no server runs.
---@return string
function M.statusline()
  return require("pi.status").line()
end

return M
