-- `:Pi` and its subcommands.
local account = require("pi.account")
local approvals = require("pi.approvals")
local attachments = require("pi.attachments")
local attempts = require("pi.attempts")
local buffers = require("pi.buffers")
local controls = require("pi.controls")
local dialogs = require("pi.dialogs")
local diffs = require("pi.diffs")
local history = require("pi.history")
local input = require("pi.input")
local jobs = require("pi.jobs")
local panel = require("pi.panel")
local session = require("pi.session")
local ui = require("pi.ui")

local M = {}

--- Starts a run. During one, the message steers it, or with "followUp" waits for its end.
local function prompt(message, behavior)
  if message then
    panel.show_end()
    session.send("session/prompt", message, { streamingBehavior = behavior })
  end
end

--- Sends `text`, or without any, puts the cursor in the input.
local function ask(text, lines, behavior)
  if text then
    return prompt({ text = text, attachments = { lines }, cursor = buffers.cursor() }, behavior or "steer")
  end
  if lines then
    input.attach(lines)
  end
  session.open()
  session.peek("files/search", { query = "", limit = 1 }) -- The first search is the slow one.
  panel.focus()
end

local function later(text, lines)
  if text or lines then
    return ask(text, lines, "followUp")
  end
  prompt(input.take(), "followUp")
end

local function attach(name, lines)
  local path = name and vim.fs.abspath((name:gsub("\\ ", " "))) or buffers.is_file(0) and vim.api.nvim_buf_get_name(0)
  if not path or not (vim.fn.filereadable(path) == 1 or buffers.find(path)) then
    return ui.warn(name and "There is no file " .. name or "Name the file to attach.")
  end
  input.attach(not name and lines or { path = path })
  panel.open()
end

--- Each is given the rest of the line and the range's attachment, if there are any.
local subcommands = {
  ask = ask,
  later = later,
  send = function() prompt(input.take(), "steer") end,
  attach = attach,
  detach = input.detach,
  unqueue = function() session.request("session/clearQueue") end,
  stop = session.stop,
  restart = session.restart,
  close = panel.close,

  allow = function() approvals.allow("allow") end,
  always = function() approvals.allow("allowAlways") end,
  save = function() approvals.allow("allowAndSave") end,
  deny = approvals.deny,
  review = approvals.review,
  answer = dialogs.answer,

  kill = jobs.kill,
  background = jobs.background,
  jobs = jobs.list,

  new = function() session.switch("session/new") end,
  resume = history.resume,
  takeover = session.take_over,
  fork = session.fork,
  earlier = session.earlier,
  tree = history.tree,
  undo = history.undo,
  diff = diffs.open,

  attempts = attempts.start,
  compare = attempts.compare,
  apply = attempts.apply,
  discard = attempts.discard,

  login = account.login,
  logout = account.logout,
  model = account.model,

  thinking = controls.thinking,
  permissions = controls.permissions,
  sandbox = controls.sandbox,
  retry = controls.retry,
  reload = controls.reload,
  trust = controls.trust,
  rename = controls.rename,
  export = controls.export,
  copy = controls.copy,
  cost = controls.cost,
  compact = controls.compact,
}

function M.run(call)
  local name, text = call.args:match("^(%S*)%s*(.-)%s*$")
  local subcommand = subcommands[name == "" and "ask" or name]
  if not subcommand then
    return ui.warn(("There is no :Pi %s. To send a message, use :Pi ask"):format(name))
  end
  if call.range > 0 and not buffers.is_file(0) then
    return ui.warn("Only lines of a file can be attached. Give the buffer a name with :file first.")
  end
  local lines = call.range > 0 and attachments.lines(vim.api.nvim_buf_get_name(0), call.line1, call.line2) or nil
  subcommand(text ~= "" and text or nil, lines)
end

function M.complete(lead, line)
  local name = line:match("Pi%s+(%S+)%s")
  local words = name == "diff" and { "all" } or controls.values[name]
  if name and not words then
    local sign = lead:match("^@?")
    return vim.tbl_map(function(path) return sign .. path end, vim.fn.getcompletion(lead:sub(#sign + 1), "file"))
  elseif not name then
    words = vim.tbl_keys(subcommands)
    table.sort(words)
  end
  return vim.tbl_filter(function(word) return vim.startswith(word, lead) end, words)
end

return M
