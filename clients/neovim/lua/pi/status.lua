-- What is known of the session, and the line that sums it up.
local M = {
  --- The protocol's SessionState, or nil while no server runs.
  state = nil,
  --- The kind of question that is open, "approval" or "answer".
  asking = nil,
  --- The running jobs, and the attempts that are running or wait to be applied.
  jobs = {},
  attempts = {},
  --- Whether a server runs and has not yet given its state.
  starting = false,
}

local ACTIVITIES = {
  turn = "working",
  compaction = "compacting",
  branching = "branching",
  branch_summary = "summarizing",
  shell = "running",
  attempts = "attempting",
}

local function short(tokens)
  return tokens < 1000 and tostring(tokens) or ("%.0fk"):format(tokens / 1000)
end

function M.dollars(amount)
  return (amount > 0 and amount < 0.01 and "$%.4f" or "$%.2f"):format(amount)
end

--- A path of the server's, made absolute.
function M.absolute(path)
  local folder = M.state and M.state.cwd or vim.fn.getcwd()
  path = vim.fs.normalize(path, { expand_env = false })
  return vim.fn.isabsolutepath(path) == 1 and path or vim.fs.joinpath(folder, path)
end

--- What the user has chosen for this session.
function M.settings()
  local state = M.state
  if not state then
    return ""
  end
  local sandbox = state.sandbox.mechanism == "none" and "off" or state.sandbox.mode
  local line = ("thinking: %s · permissions: %s · sandbox: %s"):format(state.thinkingLevel, state.permissions, sandbox)
  return state.name and state.name .. " · " .. line or line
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
  if state.cost and state.cost.total > 0 then
    table.insert(parts, M.dollars(state.cost.total) .. (state.cost.unknown and "+" or ""))
  end
  parts[#parts + 1] = M.asking and "needs " .. M.asking or ACTIVITIES[state.phase]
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
