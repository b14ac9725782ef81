-- What stays in view over the transcript: the plan, the attempts and the jobs.
local scratch = require("pi.scratch")
local status = require("pi.status")
local ui = require("pi.ui")
local api = vim.api

local M = {}

local STEPS = {
  pending = { "[ ] ", "Normal" },
  in_progress = { "[>] ", "DiagnosticInfo" },
  completed = { "[x] ", "Comment" },
}
local VERDICTS = { passed = "DiagnosticOk", failed = "DiagnosticError", error = "DiagnosticError" }

local namespace = api.nvim_create_namespace("pi.board")
local buffer

function M.buffer()
  if not (buffer and api.nvim_buf_is_loaded(buffer)) then
    buffer = scratch.create("piboard", "pi://board")
    vim.bo[buffer].undolevels = -1
  end
  return buffer
end

local function completed(plan)
  return #vim.tbl_filter(function(step) return step.status == "completed" end, plan)
end

--- The plan, unless it is done and so is the run.
local function open_plan()
  local plan = status.state and status.state.plan or {}
  return #plan > 0 and (completed(plan) < #plan or status.state.phase ~= "idle") and plan or {}
end

function M.describe(attempt)
  local parts, size = { ("Attempt %d: %s"):format(attempt.number, attempt.status) }, attempt.size
  parts[#parts + 1] = size and ("%s +%d -%d"):format(ui.count(size.files, "file"), size.added, size.removed)
  parts[#parts + 1] = attempt.usage.cost.total > 0 and status.dollars(attempt.usage.cost.total) or nil
  parts[#parts + 1] = attempt.conflict or attempt.error and attempt.error.message
  return table.concat(parts, " · ") .. " · " .. attempt.model
end

function M.summary()
  local plan, parts = open_plan(), {}
  parts[#parts + 1] = #plan > 0 and ("Plan: %d of %d done"):format(completed(plan), #plan) or nil
  parts[#parts + 1] = #status.attempts > 0 and ":Pi compare" or nil
  parts[#parts + 1] = #status.jobs > 0 and ui.count(#status.jobs, "job") .. ", :Pi jobs" or nil
  return table.concat(parts, " · ")
end

--- Fills the buffer. Gives the number of its rows, and the row that most needs to be seen.
function M.update()
  local rows, focus = {}, nil
  for _, attempt in ipairs(status.attempts) do
    table.insert(rows, { M.describe(attempt), VERDICTS[attempt.status] or "Normal" })
    focus = 1
  end
  for _, step in ipairs(open_plan()) do
    local sign, highlight = unpack(STEPS[step.status] or STEPS.pending)
    table.insert(rows, { sign .. step.content, highlight })
    focus = focus or step.status ~= "completed" and #rows or nil
  end
  for _, job in ipairs(status.jobs) do
    table.insert(rows, { job.jobId .. ": " .. job.command, "Function" })
  end
  local lines = vim.tbl_map(function(row) return scratch.label(row[1]) end, rows)
  vim.bo[M.buffer()].modifiable = true
  api.nvim_buf_clear_namespace(buffer, namespace, 0, -1)
  api.nvim_buf_set_lines(buffer, 0, -1, true, lines)
  vim.bo[buffer].modifiable = false
  for index, row in ipairs(rows) do
    api.nvim_buf_set_extmark(buffer, namespace, index - 1, 0, { end_col = #lines[index], hl_group = row[2] })
  end
  return #rows, focus or #rows
end

return M
