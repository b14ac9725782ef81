-- `:Pi` and its subcommands.
local approvals = require("pi.approvals")
local buffers = require("pi.buffers")
local input = require("pi.input")
local panel = require("pi.panel")
local pickers = require("pi.pickers")
local scratch = require("pi.scratch")
local session = require("pi.session")

local M = {}

local function warn(message)
  vim.notify(message, vim.log.levels.WARN)
end

--- Sends `text`, or without any, puts the cursor in the input.
local function ask(text, attachment, behavior)
  if text then
    panel.open()
    return session.prompt({ text = text, attachments = { attachment } }, behavior)
  end
  if attachment then
    input.attach(attachment)
  end
  panel.focus()
  session.open()
end

local function about_approval(action)
  return function(text)
    if not action(text) then
      warn("Nothing waits for approval.")
    end
  end
end

local function show_diff(diff)
  if #diff.files == 0 then
    return warn("The agent has changed no files since your last message.")
  end
  local patches = vim.tbl_map(function(file) return file.patch or file.status .. ": " .. file.path end, diff.files)
  vim.cmd("tab sbuffer " .. scratch.view("diff", scratch.lines(table.concat(patches, "\n"))))
end

--- Each is given the rest of the line and the range's attachment, if there are any.
local subcommands = {
  ask = ask,
  later = function(text, attachment) ask(text, attachment, "followUp") end,
  send = function()
    local message = input.take()
    if message then
      session.prompt(message)
    end
  end,
  stop = session.stop,
  restart = session.restart,
  close = panel.close,
  allow = about_approval(function() return approvals.answer("allow") end),
  always = about_approval(function() return approvals.answer("allowAlways") end),
  deny = about_approval(function(reason) return approvals.answer("deny", reason) end),
  review = about_approval(approvals.review),
  new = function() session.switch("session/new") end,
  resume = pickers.session,
  tree = pickers.branch,
  model = pickers.model,
  diff = function() session.request("session/diff", nil, show_diff) end,
  compact = function(text)
    panel.open()
    session.request("session/compact", text and { instructions = text }, function(result)
      if result.vetoed then
        warn("An extension refused that.")
      end
    end)
  end,
}

function M.run(call)
  local name, text = call.args:match("^(%S*)%s*(.*)$")
  local subcommand = subcommands[name == "" and "ask" or name]
  if not subcommand then
    return warn(("There is no :Pi %s. To send that as a message, use :Pi ask %s"):format(name, call.args))
  end
  local attachment = call.range > 0 and buffers.attachment(call.line1, call.line2) or nil
  if call.range > 0 and not attachment then
    return warn("Only lines of a file can be attached. Give the buffer a name with :file first.")
  end
  subcommand(text ~= "" and text or nil, attachment)
end

function M.complete(lead, line)
  if line:find("Pi%s+%S+%s") then
    return vim.fn.getcompletion(lead, "file")
  end
  local names = vim.tbl_filter(function(name) return vim.startswith(name, lead) end, vim.tbl_keys(subcommands))
  table.sort(names)
  return names
end

return M
