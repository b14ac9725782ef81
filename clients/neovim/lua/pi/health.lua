-- `:checkhealth pi`
local M = {}

local PATIENCE_MS = 60000

function M.check()
  vim.health.start("pi")
  if vim.fn.has("nvim-0.11") == 0 then
    return vim.health.error("Neovim 0.11 or later is needed.")
  end
  local missing = require("pi.server").missing()
  if missing then
    return vim.health.error(missing)
  end
  local cmd = require("pi.config").cmd
  vim.health.ok("Found " .. vim.fn.exepath(cmd[1]))

  local doctor = vim.system(vim.list_extend(vim.list_slice(cmd), { "doctor" }), { text = true }):wait(PATIENCE_MS)
  local report = vim.trim((doctor.stdout or "") .. (doctor.stderr or ""))
  if doctor.code == 0 then
    vim.health.ok("A prompt can be sent.\n" .. report)
  else
    vim.health.error("A prompt would fail.\n" .. report)
  end
end

return M
