-- The message being written: its buffer, and what is attached to it.
local attachments = require("pi.attachments")
local buffers = require("pi.buffers")
local scratch = require("pi.scratch")
local ui = require("pi.ui")
local api = vim.api

local M = {}

local namespace = api.nvim_create_namespace("pi.input")
local buffer
local attached, queue = {}, {}
--- The prompt that going back last put here.
local rewound

local function text()
  return table.concat(api.nvim_buf_get_lines(M.buffer(), 0, -1, true), "\n")
end

--- Lists the attachments and the queued messages under the text.
local function annotate()
  local lines = {}
  for _, attachment in ipairs(attached) do
    table.insert(lines, { { "attached: " .. attachments.describe(attachment), "Comment" } })
  end
  for _, item in ipairs(queue) do
    local kind = item.queue == "followUp" and "for later: " or "queued: "
    table.insert(lines, { { kind .. scratch.label(vim.fn.strcharpart(item.text:gsub("%z", " "), 0, 200)), "Comment" } })
  end
  api.nvim_buf_clear_namespace(M.buffer(), namespace, 0, -1)
  api.nvim_buf_set_extmark(buffer, namespace, api.nvim_buf_line_count(buffer) - 1, 0, { virt_lines = lines })
  api.nvim_exec_autocmds("User", { pattern = "PiInput", modeline = false })
end

function M.buffer()
  if not (buffer and api.nvim_buf_is_loaded(buffer)) then
    buffer = scratch.create("piinput", "pi://input")
    local events = { "BufEnter", "TextChanged", "TextChangedI", "TextChangedP" }
    api.nvim_create_autocmd(events, { buffer = buffer, callback = annotate })
  end
  return buffer
end

function M.show_queue(items)
  queue = items
  annotate()
end

function M.attach(attachment)
  table.insert(attached, attachment)
  annotate()
end

function M.detach()
  attached = {}
  annotate()
end

--- The message as it stands.
function M.peek()
  return { text = text(), attachments = attached, cursor = buffers.cursor() }
end

--- Empties the input, and gives its message, or nil if there is none to send.
function M.take()
  local message = M.peek()
  if not message.text:find("%S") and #attached == 0 then
    return nil
  end
  if vim.iter(attached):any(function(attachment) return attachments.locate(attachment).gone end) then
    return ui.warn("The attached lines were deleted. Run :Pi detach, or undo that.")
  end
  attached, rewound = {}, nil
  api.nvim_buf_set_lines(buffer, 0, -1, true, {})
  annotate()
  return message
end

--- Puts messages that were not delivered before whatever has been typed since. The cursor keeps to its text.
function M.restore(messages)
  local parts = {}
  for _, message in ipairs(messages) do
    parts[#parts + 1] = message.text ~= "" and message.text or nil
    vim.list_extend(attached, message.attachments or {})
  end
  local lines = scratch.lines(table.concat(parts, "\n\n"))
  if #parts > 0 and text() ~= "" then
    api.nvim_buf_set_lines(buffer, 0, 0, true, vim.list_extend(lines, { "" }))
  elseif #parts > 0 then
    api.nvim_buf_set_lines(buffer, 0, -1, true, lines)
    for _, window in ipairs(vim.fn.win_findbuf(buffer)) do
      api.nvim_win_set_cursor(window, { #lines, #lines[#lines] })
    end
  end
  annotate()
end

--- Puts the prompt that the user went back to, if any, in place of the last such one, unless they edited that.
function M.rewind(message)
  if rewound then
    local lines = scratch.lines(rewound.text)
    local held = api.nvim_buf_get_lines(M.buffer(), 0, #lines + 1, false)
    if vim.deep_equal(vim.list_slice(held, 1, #lines), lines) and (held[#lines + 1] or "") == "" then
      api.nvim_buf_set_lines(buffer, 0, #held, true, {})
      attached = vim.tbl_filter(function(one) return not vim.list_contains(rewound.attachments, one) end, attached)
    end
  end
  rewound = message
  M.restore({ message })
end

return M
