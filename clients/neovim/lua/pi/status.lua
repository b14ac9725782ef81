-- What is known of the session, and the line that sums it up.
local M = {
  --- The protocol's SessionState, or nil while no server runs.
  state = nil,
  --- Whether an approval is open.
  asking = false,
  --- Whether a server runs and has not yet given its state.
  starting = false,
}

local ACTIVITIES = {
  turn = "working",
  compaction = "compacting",
  branching = "branching",
  branch_summary = "summarizing",
  shell = "running",
}

local function short(tokens)
  return tokens < 1000 and tostring(tokens) or ("%.0fk"):format(tokens / 1000)
end

function M.line()
  local state = M.state
  if not state then
    return M.starting and "starting" or ""
  end
  local parts = { state.model and state.model.name or "no model" }
  local usage = state.contextUsage
  if usage and usage.tokens then
    table.insert(parts, short(usage.tokens) .. "/" .. short(usage.contextWindow))
  end
  parts[#parts + 1] = M.asking and "needs approval" or ACTIVITIES[state.phase]
  if #state.queue > 0 then
    table.insert(parts, #state.queue .. " queued")
  end
  return table.concat(parts, " · ")
end

function M.changed()
  vim.cmd("redrawstatus!")
  vim.api.nvim_exec_autocmds("User", { pattern = "PiStatus", modeline = false })
end

return M
