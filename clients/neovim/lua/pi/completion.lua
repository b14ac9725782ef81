-- Completion in the input: files after `@`, and commands after a leading `/`.
local attachments = require("pi.attachments")
local api = vim.api

local M = {}

local MOST_FILES = 30

local function before_cursor()
  return api.nvim_get_current_line():sub(1, vim.fn.col(".") - 1)
end

local function choosing()
  return vim.fn.pumvisible() == 1 and vim.fn.complete_info({ "selected" }).selected >= 0
end

--- Asks the server, and shows the items that `convert` makes of its answer unless the user has typed on.
local function offer(word, method, params, convert)
  local buffer, typed = api.nvim_get_current_buf(), before_cursor()
  require("pi.session").peek(method, params, function(result)
    local unchanged = api.nvim_get_current_buf() == buffer and before_cursor() == typed
    if unchanged and vim.fn.mode() == "i" and not choosing() then
      local items = convert(result)
      local whole = vim.iter(items):any(function(item) return item.word == word end)
      vim.fn.complete(#typed - #word + 1, whole and {} or items)
    end
  end)
end

local function complete()
  if choosing() then
    return
  end
  local typed = before_cursor()
  local file = (" " .. typed):match("[%s(](@%S*)$")
  if file then
    offer(file, "files/search", { query = file:sub(2), limit = MOST_FILES }, function(result)
      -- `equal` keeps Neovim from dropping the matches that are only fuzzy.
      return vim.tbl_map(function(found)
        return { word = attachments.mention(found.path), abbr = found.path, equal = 1 }
      end, result.files)
    end)
  elseif vim.fn.line(".") == 1 and typed:find("^/[^%s/]*$") then
    offer(typed, "commands/list", nil, function(result)
      return vim.iter(result.commands)
        :map(function(command) return { word = "/" .. command.name, menu = command.description } end)
        :filter(function(item) return vim.startswith(item.word, typed) end)
        :totable()
    end)
  elseif vim.fn.pumvisible() == 1 and vim.fn.complete_info({ "mode" }).mode == "eval" and typed:find("%s$") then
    vim.fn.complete(#typed + 1, {})
  end
end

function M.attach(buffer)
  vim.bo[buffer].completeopt = "menuone,noselect"
  api.nvim_create_autocmd({ "TextChangedI", "TextChangedP" }, {
    group = api.nvim_create_augroup("pi.completion", {}),
    buffer = buffer,
    callback = complete,
  })
  for key, move in pairs({ ["<Tab>"] = "<C-n>", ["<S-Tab>"] = "<C-p>" }) do
    vim.keymap.set("i", key, function()
      return vim.fn.pumvisible() == 1 and move or key
    end, { buffer = buffer, expr = true })
  end
end

return M
