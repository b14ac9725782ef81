-- What one Neovim leaves for the next in the same directory: unsent input, and the session of a cut-off run.
-- Each keeps a file of its own up to date, named for its process id, so that a kill loses nothing either.
local M = {}

local written

local function folder()
  return vim.fs.joinpath(vim.fn.stdpath("state"), "pi-rpc")
end

local function prefix(directory)
  return vim.fn.sha256(directory):sub(1, 32) .. "-"
end

local function file(directory, ending)
  return vim.fs.joinpath(folder(), prefix(directory) .. vim.fn.getpid() .. ending)
end

--- A file with our own id is from an earlier process, since we take before we keep.
local function is_running(pid)
  return pid ~= vim.fn.getpid() and vim.uv.kill(pid, 0) == 0
end

--- Gives the `items` and the `session` that the Neovims which have ended left, and forgets them.
function M.take(directory)
  local all = { items = {} }
  for name in vim.fs.dir(folder()) do
    local pid, rest = name:match("^%x+%-(%d+)(.*)%.json$")
    if pid and vim.startswith(name, prefix(directory)) and (rest ~= "" or not is_running(tonumber(pid))) then
      local path = vim.fs.joinpath(folder(), name)
      local found, left = pcall(function() return vim.json.decode(vim.fn.readblob(path)) end)
      if os.remove(path) and found and type(left) == "table" and vim.islist(left.items) then
        vim.list_extend(all.items, left.items)
        all.session = left.session or all.session
      end
    end
  end
  return all
end

--- Replaces what this Neovim would leave if it were killed now.
function M.keep(directory, items, session)
  local text = (#items > 0 or session) and vim.json.encode({ items = items, session = session }) or nil
  if text == written then
    return
  elseif text then
    vim.fn.mkdir(folder(), "p", tonumber("700", 8))
    vim.fn.writefile({ text }, file(directory, ".new"), "S")
    assert(os.rename(file(directory, ".new"), file(directory, ".json")))
  else
    os.remove(file(directory, ".json"))
  end
  written = text
end

--- Frees what was kept for the next Neovim, even if another process gets our id.
function M.leave(directory)
  os.rename(file(directory, ".json"), file(directory, "-" .. os.time() .. ".json"))
end

return M
