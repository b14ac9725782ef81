-- Trying a message several times at once, and choosing among the results.
local board = require("pi.board")
local buffers = require("pi.buffers")
local diffs = require("pi.diffs")
local draw = require("pi.draw")
local input = require("pi.input")
local panel = require("pi.panel")
local scratch = require("pi.scratch")
local session = require("pi.session")
local status = require("pi.status")
local ui = require("pi.ui")

local M = {}

local DEFAULT_COUNT, LEAST_WIDTH = 3, 40

--- The buffers that `compare` has opened.
local views = {}

--- `text` is a count, a check, or both. The message is the input's.
function M.start(text)
  local count, check = (text or ""):match("^(%d*)%s*(.*)$")
  local message = input.take()
  if not message then
    panel.open()
    return ui.warn("Write the message in the input first, and then run :Pi attempts")
  end
  if status.state and status.state.phase == "idle" then
    session.close_attempts()
  end
  session.send("session/attempts", message, { count = tonumber(count) or DEFAULT_COUNT, check = check:match(".+") })
end

--- The attempts to choose among. If there are none yet, it says why.
local function finished()
  local attempts = vim.tbl_filter(function(attempt) return attempt.sessionId end, status.attempts)
  if status.state and status.state.phase == "attempts" then
    return ui.warn("The attempts are still running. :Pi stop ends them.")
  elseif #attempts == 0 then
    return ui.warn("No attempts wait. :Pi attempts starts some.")
  end
  return attempts
end

local function close_views()
  for _, buffer in ipairs(views) do
    pcall(vim.api.nvim_buf_delete, buffer, { force = true }) -- The user may have closed it.
  end
  views = {}
end

--- Shows their replies and diffs side by side, in as many tab pages as that takes.
function M.compare()
  local attempts, across = finished() or {}, math.max(1, math.floor(vim.o.columns / LEAST_WIDTH))
  close_views()
  local function show(index)
    local attempt = attempts[index]
    return attempt and session.request("session/diff", { sessionId = attempt.sessionId }, function(diff)
      local remarks = (attempt.text or "") .. (attempt.check and "\nThe check printed:\n" .. attempt.check.output or "")
      local lines = vim.tbl_map(function(line) return "# " .. line end, scratch.lines(vim.trim(remarks)))
      diffs.show(board.describe(attempt), vim.list_extend(lines, diffs.lines(diff)), (index - 1) % across > 0)
      vim.wo[0][0].statusline = (" :Pi apply %d  q: close%%=%%P "):format(attempt.number)
      table.insert(views, vim.api.nvim_get_current_buf())
      show(index + 1)
    end)
  end
  show(1)
end

local function apply(attempt)
  session.request("session/apply", { sessionId = attempt.sessionId }, function(result)
    close_views()
    buffers.reload()
    session.close_attempts()
    local files = table.concat(result.applied, ", ")
    draw.note(("Applied attempt %d: %s\n:Pi undo takes that back."):format(attempt.number, files))
  end)
end

function M.apply(number)
  local attempts = finished()
  if attempts and not number then
    ui.pick("Apply an attempt", attempts, board.describe, apply)
  elseif attempts then
    local attempt = vim.iter(attempts):find(function(one) return one.number == tonumber(number) end)
    if attempt then
      apply(attempt)
    else
      ui.warn("There is no attempt " .. number .. ".")
    end
  end
end

function M.discard()
  local attempts = finished()
  return attempts and ui.confirm("The attempts' work cannot be brought back", "Discard it", function()
    close_views()
    local function discard(index)
      if not attempts[index] then
        session.close_attempts()
        return draw.note("The attempts were discarded.")
      end
      session.request("session/discard", { sessionId = attempts[index].sessionId }, function() discard(index + 1) end)
    end
    discard(1)
  end)
end

return M
