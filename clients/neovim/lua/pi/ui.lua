-- Messages and menus.
local scratch = require("pi.scratch")

local M = {}

--- A message is kept to one line, since the hit-enter prompt of a longer one would swallow a key.
function M.say(message, level)
  vim.notify(scratch.fit(scratch.label(message), vim.v.echospace - 1), level)
end

function M.warn(message)
  M.say(message, vim.log.levels.WARN)
end

--- Calls `chosen` with the item that the user picks, if they pick one.
function M.pick(prompt, items, label, chosen)
  if #items == 0 then
    return M.say(prompt .. ": there is nothing to choose from.")
  end
  local function format(item)
    return scratch.fit(scratch.label(label(item)), math.max(20, vim.o.columns - 8))
  end
  vim.ui.select(items, { prompt = prompt, format_item = format }, function(item)
    if item then
      chosen(item)
    end
  end)
end

--- Calls `confirmed` if the user picks `action` rather than "Cancel".
function M.confirm(prompt, action, confirmed)
  M.pick(prompt, { "Cancel", action }, tostring, function(choice)
    if choice == action then
      confirmed()
    end
  end)
end

--- Such as "1 file" and "2 files".
function M.count(number, noun)
  return ("%d %s%s"):format(number, noun, number == 1 and "" or "s")
end

--- The time since a moment in Unix milliseconds.
function M.since(started)
  local seconds = math.max(0, os.time() - math.floor(started / 1000))
  return seconds < 60 and seconds .. " s" or ("%d min %d s"):format(math.floor(seconds / 60), seconds % 60)
end

return M
