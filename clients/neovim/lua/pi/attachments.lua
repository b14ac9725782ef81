-- What goes with a message. An attachment is a `path`, perhaps with the lines `first` to `last`, or an `image`.
local buffers = require("pi.buffers")
local status = require("pi.status")
local api = vim.api

local M = {}

local namespace = api.nvim_create_namespace("pi.attachments")
--- The lines that were sent, by what they were called then. If they come back, they have followed the edits since.
local sent = {}

local function key(attachment)
  return ("%s:%s-%s"):format(attachment.path, attachment.first, attachment.last)
end

local function length(buffer, line)
  return #api.nvim_buf_get_lines(buffer, line - 1, line, true)[1]
end

--- Lines of a file. While it is open, a mark keeps to them as it is edited.
function M.lines(path, first, last)
  local attachment, buffer = { path = path, first = first, last = last }, buffers.find(path)
  if buffer and 1 <= first and first <= last and last <= api.nvim_buf_line_count(buffer) then
    local extent = { end_row = last - 1, end_col = length(buffer, last), invalidate = true }
    attachment.buffer, attachment.mark = buffer, api.nvim_buf_set_extmark(buffer, namespace, first - 1, 0, extent)
  end
  return attachment
end

--- The row and the details of an attachment's mark. A mark ends when its buffer is unloaded.
local function mark_of(attachment)
  local buffer = attachment.buffer
  if buffer and api.nvim_buf_is_loaded(buffer) then
    local mark = api.nvim_buf_get_extmark_by_id(buffer, namespace, attachment.mark, { details = true })
    return mark[1], mark[3]
  end
end

--- Brings the line numbers up to date, and notes whether the lines are `gone`.
function M.locate(attachment)
  local row, extent = mark_of(attachment)
  if row then
    local count = api.nvim_buf_line_count(attachment.buffer)
    attachment.path, attachment.gone = api.nvim_buf_get_name(attachment.buffer), extent.invalid or row >= count
    attachment.first, attachment.last = row + 1, math.min(math.max(row, extent.end_row) + 1, count)
  end
  return attachment
end

function M.describe(attachment)
  if attachment.image then
    return "an image"
  end
  local name = vim.fn.fnamemodify(M.locate(attachment).path, ":t")
  if attachment.gone then
    return "deleted lines of " .. name
  end
  return attachment.first and ("%s:%d-%d"):format(name, attachment.first, attachment.last) or name
end

--- How a message names a file to attach it.
function M.mention(path)
  return path:find("%s") and '@"' .. path .. '"' or "@" .. path
end

--- The files that a text names as `@path`, `@"a path"` or `@path:3-7`.
local function mentioned(text)
  local found = {}
  for at in (" " .. text):gmatch("[%s(]@()") do
    local word = text:match('^"([^"\n]+)"', at - 1) or text:match("^%S*", at - 1)
    local bare = word:gsub("[.,;:!?)]+$", "")
    local name, first, last = bare:match("^(.+):(%d+)%-?(%d*)$")
    for _, candidate in ipairs({ { word }, { bare }, name and { name, tonumber(first), tonumber(last) } }) do
      local path = status.absolute(candidate[1])
      if vim.fn.filereadable(path) == 1 or buffers.find(path) then
        table.insert(found, { path = path, first = candidate[2], last = candidate[3] or candidate[2] })
        break
      end
    end
  end
  return found
end

local function range(attachment)
  local buffer, last = buffers.find(attachment.path), attachment.last
  local stop = buffer and last >= 1 and last <= api.nvim_buf_line_count(buffer) and length(buffer, last) or 0
  return {
    start = { line = attachment.first - 1, character = 0 },
    ["end"] = stop > 0 and { line = last - 1, character = stop } or { line = last, character = 0 },
  }
end

--- A message as the params of a prompt, with its lines where they now are.
function M.to_params(message)
  local params, seen = { text = message.text, cursor = message.cursor, attachments = {}, images = {} }, {}
  for _, attachment in ipairs(vim.list_extend(vim.list_slice(message.attachments), mentioned(message.text))) do
    local name = key(M.locate(attachment))
    if attachment.image then
      table.insert(params.images, attachment.image)
    elseif not seen[name] then
      seen[name], sent[name] = true, attachment.mark and attachment
      local uri = vim.uri_from_fname(attachment.path)
      local span = attachment.first and range(attachment)
      table.insert(params.attachments, { uri = uri, range = span, passage = attachment.passage })
    end
  end
  return params
end

--- The message that the server has handed back as a QueueItem.
function M.from_item(item)
  local named, list = vim.tbl_map(key, mentioned(item.text)), {}
  for _, given in ipairs(item.attachments or {}) do
    local attachment, span = { path = vim.uri_to_fname(given.uri) }, given.range
    if span then
      attachment.first = span.start.line + 1
      attachment.last = math.max(attachment.first, span["end"].line + (span["end"].character > 0 and 1 or 0))
    end
    if not vim.list_contains(named, key(attachment)) then
      local marked = span and sent[key(attachment)]
      if marked and mark_of(marked) then
        attachment = marked
      elseif given.passage then
        -- No mark has followed these lines, so the server must find them by their text.
        attachment.passage = given.passage
      elseif span then
        attachment = M.lines(attachment.path, attachment.first, attachment.last)
      end
      table.insert(list, attachment)
    end
  end
  for _, image in ipairs(item.images or {}) do
    table.insert(list, { image = image })
  end
  return { text = item.text, attachments = list }
end

return M
