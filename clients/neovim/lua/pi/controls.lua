-- Seeing and changing the session as a whole.
local draw = require("pi.draw")
local panel = require("pi.panel")
local session = require("pi.session")
local status = require("pi.status")
local ui = require("pi.ui")

local M = {}

-- A long answer with many calls is still within this many messages.
local RECENT = 200

--- The values of each setting, for the command line to complete.
M.values = {
  thinking = { "off", "minimal", "low", "medium", "high", "xhigh", "max" },
  permissions = { "readOnly", "ask", "acceptEdits", "auto" },
  sandbox = { "readOnly", "workspace", "off" },
}

local MEANINGS = {
  permissions = {
    readOnly = "only tools that read may run",
    ask = "edits and commands need approval",
    acceptEdits = "commands need approval",
    auto = "nothing needs approval",
  },
  sandbox = {
    readOnly = "commands can change only temporary folders",
    workspace = "commands can change the project",
    off = "commands can change whatever you can",
  },
}

local function note(text)
  panel.show_end()
  draw.note(text)
end

--- Gives the subcommand that sets `field` to its argument, or offers the values.
local function setting(name, field)
  local function set(value) session.request("session/configure", { [field] = value }, session.set_state) end
  return function(value)
    if value then
      return set(value)
    end
    session.request("session/state", nil, function(state)
      local current = name == "sandbox" and state.sandbox.mode or state[field]
      ui.pick("Set " .. name, name == "thinking" and state.thinkingLevels or M.values[name], function(one)
        local meaning = vim.tbl_get(MEANINGS, name, one)
        return one .. (meaning and ": " .. meaning or "") .. (one == current and " (now)" or "")
      end, set)
    end)
  end
end

M.thinking = setting("thinking", "thinkingLevel")
M.permissions = setting("permissions", "permissions")
M.sandbox = setting("sandbox", "sandbox")

function M.retry()
  panel.show_end()
  session.request("session/retry")
end

local function reload(params)
  session.switch("session/reload", params, function() draw.note("Read the settings and extensions again.") end)
end

function M.reload()
  reload(nil)
end

function M.trust()
  ui.confirm("The project's .pi folder can run code as you", "Trust it", function() reload({ trustProject = true }) end)
end

function M.rename(name)
  local function rename(text) return text and session.request("session/rename", { name = text }) end
  if name then
    return rename(name)
  end
  vim.ui.input({ prompt = "The session's name: ", default = status.state and status.state.name }, rename)
end

local function export(path, overwrite)
  session.request("session/export", { path = path, overwrite = overwrite }, function(result)
    note("Exported to " .. result.path)
  end, function(problem)
    if overwrite or vim.tbl_get(problem, "data", "name") ~= "Conflict" then
      return session.fail(problem)
    end
    ui.confirm(path .. " exists", "Overwrite it", function() export(path, true) end)
  end)
end

function M.export(path)
  export(vim.fs.abspath(path and path:gsub("\\ ", " ") or os.date("pi-session-%Y%m%d-%H%M%S.html")), false)
end

function M.copy()
  session.request("session/snapshot", { history = true, limit = RECENT }, function(snapshot)
    for message in vim.iter(snapshot.messages):rev() do
      local blocks = message.role == "assistant" and message.content or {}
      local text = vim.iter(blocks):map(function(block) return block.text end):join("\n\n")
      if text ~= "" then
        vim.fn.setreg('"', text)
        local clipboard = vim.fn.has("clipboard") == 1 and vim.fn.setreg("+", text) == 0
        return ui.say("The last reply is in " .. (clipboard and "the clipboard." or "the unnamed register."))
      end
    end
    ui.warn("There is no reply to copy.")
  end)
end

function M.cost()
  session.request("session/stats", nil, function(stats)
    local tokens = stats.tokens
    note(("This session has cost %s%s\nTokens: %d in, %d out, %d read from the cache, %d written to it."):format(
      status.dollars(stats.cost), stats.costUnknown and ", and some tokens have no known price." or ".",
      tokens.input, tokens.output, tokens.cacheRead, tokens.cacheWrite))
  end)
end

function M.compact(text)
  panel.open()
  session.request("session/compact", { instructions = text }, function(result)
    if result.vetoed then
      ui.warn("An extension refused that.")
    end
  end)
end

return M
