-- What one Neovim leaves for the next in the same directory: unsent input, and the session of a cut-off run.
local M = {}

local function file(directory)
  return vim.fs.joinpath(vim.fn.stdpath("state"), "pi-rpc", vim.fn.sha256(directory):sub(1, 32) .. ".json")
end

--- Gives the `items` and the `session` that were left, and forgets them.
function M.take(directory)
  local found, left = pcall(function() return vim.json.decode(vim.fn.readblob(file(directory))) end)
  os.remove(file(directory))
  return found and type(left) == "table" and vim.islist(left.items) and left or { items = {} }
end

--- Adds to what another Neovim may have left.
function M.leave(directory, items, session)
  if #items == 0 and not session then
    return
  end
  local left = M.take(directory)
  vim.fn.mkdir(vim.fs.dirname(file(directory)), "p", tonumber("700", 8))
  local text = vim.json.encode({ items = vim.list_extend(left.items, items), session = session or left.session })
  vim.fn.writefile({ text }, file(directory))
end

return M
