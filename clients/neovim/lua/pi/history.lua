-- Going back: to a stored session, or to an earlier point of this one, with or without its files.
local buffers = require("pi.buffers")
local checklist = require("pi.checklist")
local draw = require("pi.draw")
local input = require("pi.input")
local session = require("pi.session")
local status = require("pi.status")
local ui = require("pi.ui")

local M = {}

local VERBS = { added = "bring back", modified = "restore", deleted = "delete" }

--- Where the last restore left the conversation. While it is still there, an undo takes it back too.
local restored_at

function M.resume(query)
  session.request("session/list", { query = query }, function(result)
    local others = vim.tbl_filter(function(stored) return not stored.open end, result.sessions)
    ui.pick("Resume a session", others, function(stored)
      return ("%s  %3d messages  %s"):format(
        stored.modified:sub(1, 10), stored.messageCount, stored.name or stored.firstMessage)
    end, function(stored) session.switch("session/resume", { session = stored.path }) end)
  end)
end

--- The user's messages in the order of the tree, each with its `depth` in forks. After them
--- comes each branch's last entry, marked `tip`.
local function outline(tree)
  local children = vim.defaulttable(function() return {} end)
  for _, node in ipairs(tree.nodes) do
    table.insert(children[node.parentId], node)
  end
  local rows, stack = {}, { { id = vim.NIL, depth = 0 } }
  while #stack > 0 do
    local node = table.remove(stack)
    local below = children[node.id]
    if node.role == "user" then
      table.insert(rows, node)
    end
    if node.preview and (#below == 0 or node.id == tree.leafId) then
      table.insert(rows, vim.tbl_extend("force", node, { tip = true }))
    end
    for index = #below, 1, -1 do
      below[index].depth = node.depth + (#below > 1 and 1 or 0)
      table.insert(stack, below[index])
    end
  end
  return rows
end

local function report(result, advice)
  buffers.reload()
  for _, path in ipairs(result.restored or {}) do
    buffers.reread(status.absolute(path))
  end
  if #(result.notRestored or {}) > 0 then
    draw.note("Not restored: " .. table.concat(result.notRestored, ", "))
  end
  if #(result.restored or {}) > 0 then
    draw.note("Restored: " .. table.concat(result.restored, ", ") .. (advice or ""))
  end
end

local function branch(target, files)
  local params = vim.deepcopy(target)
  if #files > 0 then
    params.paths = vim.tbl_map(function(file) return file.path end, files)
    params.force = vim.iter(files):any(function(file) return file.action == "conflict" end)
  end
  session.switch("session/branch", params, function(result)
    if target.position == "at" then
      input.rewind(nil)
    end
    restored_at = #files > 0 and status.state.leafId or nil
    report(result, "\n:Pi undo takes that back.")
  end)
end

--- Shows what a restore would do to each file, and goes back with those that the user leaves ticked.
local function preview(target)
  session.request("session/branch", vim.tbl_extend("error", target, { dryRun = true }), function(result)
    if #(result.files or {}) == 0 then
      return branch(target, {})
    end
    local rows = vim.tbl_map(function(file)
      local text = ("%s %s%s"):format(VERBS[file.status], file.path, file.reason and ": " .. file.reason or "")
      return { value = file, text = text, ticked = file.action == "restore", fixed = file.action == "skip" }
    end, result.files)
    checklist.open("Files to put back", rows, function(files) branch(target, files) end)
  end, function(problem)
    if vim.tbl_get(problem, "data", "name") ~= "NotFound" then
      return session.fail(problem)
    end
    ui.confirm(problem.message, "Go back, and keep the files as they are", function() branch(target, {}) end)
  end)
end

function M.tree()
  session.request("session/tree", nil, function(tree)
    ui.pick("Go to before a message, or to the end of a branch", outline(tree), function(node)
      local sign = not node.tip and "❯ " or node.id == tree.leafId and "└ (here) " or "└ "
      return ("  "):rep(node.depth) .. sign .. node.preview
    end, function(node) preview({ entryId = node.id, position = node.tip and "at" or "before" }) end)
  end)
end

local function undo(force)
  session.request("session/undoRestore", { force = force }, function(result)
    session.request("session/state", nil, function(state)
      if not result.entryId or state.leafId ~= restored_at then
        return report(result)
      end
      restored_at = nil
      input.rewind(nil)
      session.switch("session/branch", { entryId = result.entryId, position = "at" }, function() report(result) end)
    end)
  end, function(problem)
    if force or vim.tbl_get(problem, "data", "name") ~= "Conflict" then
      return session.fail(problem)
    end
    local prompt = "You have since changed " .. table.concat(problem.data.paths, ", ")
    ui.confirm(prompt, "Back them up and undo", function() undo(true) end)
  end)
end

function M.undo()
  undo(false)
end

return M
