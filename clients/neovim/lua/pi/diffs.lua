-- Showing what the agent changed.
local links = require("pi.links")
local scratch = require("pi.scratch")
local session = require("pi.session")
local ui = require("pi.ui")

local M = {}

--- Shows a diff in a new tab page, or with `beside` in a new window of this one.
function M.show(title, lines, beside)
  local buffer = scratch.view("diff", lines)
  vim.cmd((beside and "rightbelow vertical" or "tab") .. " sbuffer " .. buffer)
  vim.wo[0][0].winbar = " " .. scratch.literal(title) .. "%<"
  vim.wo[0][0].statusline = " Enter: open the file  q: close%=%P "
  links.map_keys(buffer)
  vim.keymap.set("n", "q", "<Cmd>tabclose<CR>", { buffer = buffer })
end

function M.lines(diff)
  local patches = vim.tbl_map(function(file)
    return file.patch and file.patch:gsub("\n$", "") or file.status .. ": " .. file.path
  end, diff.files)
  return scratch.lines(table.concat(patches, "\n"))
end

function M.open(scope)
  if scope and scope ~= "all" then
    return ui.warn("Use :Pi diff, or :Pi diff all for the whole session.")
  end
  local span = scope and "in this session" or "since your last message"
  session.request("session/diff", { fromStart = scope ~= nil }, function(diff)
    if #diff.files == 0 then
      return ui.warn(("The agent has changed no files %s."):format(span))
    end
    M.show(("%s changed %s"):format(ui.count(#diff.files, "file"), span), M.lines(diff))
  end)
end

return M
