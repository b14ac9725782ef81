-- Choosing a session, a model or a point to branch from, with `vim.ui.select`.
local buffers = require("pi.buffers")
local draw = require("pi.draw")
local scratch = require("pi.scratch")
local session = require("pi.session")

local M = {}

local function pick(prompt, items, label, chosen)
  if #items == 0 then
    return vim.notify(prompt .. ": there is nothing to choose from.")
  end
  local function format(item)
    return vim.fn.strcharpart(scratch.label(label(item)), 0, math.max(20, vim.o.columns - 8))
  end
  vim.ui.select(items, { prompt = prompt, format_item = format }, function(item)
    if item then
      chosen(item)
    end
  end)
end

function M.session()
  session.request("session/list", nil, function(result)
    local others = vim.tbl_filter(function(stored) return not stored.open end, result.sessions)
    pick("Resume a session", others, function(stored)
      return ("%s  %3d messages  %s"):format(
        stored.modified:sub(1, 10), stored.messageCount, stored.name or stored.firstMessage)
    end, function(stored) session.switch("session/resume", { session = stored.path }) end)
  end)
end

function M.model()
  local function name(model) return model.provider .. "/" .. model.id end
  session.request("models/list", nil, function(result)
    local usable = vim.tbl_filter(function(model) return model.available end, result.models)
    pick("Use a model", usable, name, function(model)
      session.request("session/setModel", { model = name(model) }, function() vim.notify("Using " .. name(model)) end)
    end)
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

local function report(result)
  buffers.reload()
  for heading, paths in vim.spairs({ ["Restored: "] = result.restored, ["Not restored: "] = result.notRestored }) do
    if #paths > 0 then
      draw.note(heading .. table.concat(paths, ", "))
    end
  end
end

local function branch(params)
  session.switch("session/branch", params, report, function(problem)
    if vim.tbl_get(problem, "data", "name") ~= "Conflict" or params.force then
      return vim.notify(problem.message, vim.log.levels.ERROR)
    end
    local prompt = "You have since changed " .. table.concat(problem.data.paths, ", ")
    pick(prompt, { "Cancel", "Back them up and restore" }, tostring, function(choice)
      if choice ~= "Cancel" then
        branch(vim.tbl_extend("force", params, { force = true }))
      end
    end)
  end)
end

function M.branch()
  session.request("session/tree", nil, function(tree)
    pick("Go to before a message, or to the end of a branch", outline(tree), function(node)
      local sign = not node.tip and "❯ " or node.id == tree.leafId and "└ (here) " or "└ "
      return ("  "):rep(node.depth) .. sign .. node.preview
    end, function(node)
      local choices = { "Keep the files as they are", "Restore the files too" }
      pick("Files that the agent changed", choices, tostring, function(choice)
        branch({ entryId = node.id, position = node.tip and "at" or "before", restoreFiles = choice == choices[2] })
      end)
    end)
  end)
end

return M
