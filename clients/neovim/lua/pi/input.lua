-- The message being written: its buffer, and what is attached to it.
local scratch = require("pi.scratch")
local api = vim.api

local M = {}

local namespace = api.nvim_create_namespace("pi.input")
local buffer
local attachments, queue = {}, {}

function M.buffer()
  if not (buffer and api.nvim_buf_is_loaded(buffer)) then
    buffer = scratch.create("piinput", "pi://input")
  end
  return buffer
end

local function text()
  return table.concat(api.nvim_buf_get_lines(M.buffer(), 0, -1, true), "\n")
end

local function describe(attachment)
  local name, range = vim.fn.fnamemodify(vim.uri_to_fname(attachment.uri), ":t"), attachment.range
  return range and ("%s:%d-%d"):format(name, range.start.line + 1, range["end"].line + 1) or name
end

--- Lists the attachments and the queued messages under the text.
local function annotate()
  local lines = {}
  for _, attachment in ipairs(attachments) do
    table.insert(lines, { { "attached: " .. describe(attachment), "Comment" } })
  end
  for _, item in ipairs(queue) do
    table.insert(lines, { { "queued: " .. item.text:sub(1, 200):gsub("%c", " "), "Comment" } })
  end
  api.nvim_buf_clear_namespace(M.buffer(), namespace, 0, -1)
  api.nvim_buf_set_extmark(buffer, namespace, api.nvim_buf_line_count(buffer) - 1, 0, { virt_lines = lines })
end

function M.show_queue(items)
  queue = items
  annotate()
end

function M.attach(attachment)
  table.insert(attachments, attachment)
  annotate()
end

--- Empties the input, and gives its message, or nil if it has no text.
function M.take()
  local message = { text = text(), attachments = attachments }
  if not message.text:find("%S") then
    return nil
  end
  attachments = {}
  api.nvim_buf_set_lines(buffer, 0, -1, true, {})
  annotate()
  return message
end

--- Puts messages that were not delivered before whatever has been typed since.
function M.restore(messages)
  if #messages == 0 then
    return
  end
  local parts = {}
  for _, message in ipairs(messages) do
    table.insert(parts, message.text)
    vim.list_extend(attachments, message.attachments or {})
  end
  parts[#parts + 1] = text() ~= "" and text() or nil
  api.nvim_buf_set_lines(M.buffer(), 0, -1, true, scratch.lines(table.concat(parts, "\n\n")))
  annotate()
end

return M
