-- Asking the user whether a call may run.
local draw = require("pi.draw")
local panel = require("pi.panel")
local questions = require("pi.questions")
local scratch = require("pi.scratch")
local ui = require("pi.ui")
local api = vim.api

local M = {}

local function describe(request)
  if request.patch then
    return "diff", request.patch:gsub("^diff [^\n]*\n", ""):gsub("^%-%-%- a/[^\n]*\n(%+%+%+ b/)", "%1")
  elseif request.toolName == "bash" and type(request.args.command) == "string" then
    return "sh", request.args.command
  end
  local lines = {}
  for name, value in vim.spairs(request.args) do
    table.insert(lines, name .. ": " .. (type(value) == "string" and value or vim.json.encode(value)))
  end
  return "yaml", table.concat(lines, "\n")
end

local function has_sides(request)
  return vim.tbl_get(request, "change", "after") ~= nil
end

function M.approve(_, request)
  local filetype, text = describe(request)
  local notes = { request.caution }
  notes[#notes + 1] = request.always and "gY: always allow " .. request.always
  notes[#notes + 1] = request.rules and "gs: allow, and save the rule " .. table.concat(request.rules, ", ")
  draw.set_waiting(request.toolCallId, true)
  local answer = questions.ask({
    request = request,
    kind = "approval",
    title = ("Allow %s?"):format(request.parent and request.title or request.toolName),
    keys = "gy: allow  gn: deny" .. (has_sides(request) and "  gd: compare" or ""),
    notes = notes,
    text = text,
    filetype = filetype,
    refusal = { decision = "deny" },
  })
  draw.set_waiting(request.toolCallId, false)
  return answer
end

function M.allow(decision)
  local question = questions.current()
  if not question then
    return
  end
  local offer = ({ allowAlways = "always", allowAndSave = "rules" })[decision]
  if question.kind ~= "approval" then
    ui.warn("This question needs an answer: press ga, or run :Pi answer")
  elseif offer and not question.request[offer] then
    ui.warn("This call can only be allowed once.")
  else
    questions.answer(question, { decision = decision })
  end
end

--- Refuses a call, or declines a dialog.
function M.deny(reason)
  local question = questions.current()
  if question then
    local denial = question.kind == "approval" and { decision = "deny", reason = reason }
    questions.answer(question, denial or question.refusal)
  end
end

local function compare(question)
  local change, caution = question.request.change, scratch.literal(question.request.caution or "")
  local filetype = vim.filetype.match({ filename = change.path }) or ""
  local function side(text) return questions.view(question, filetype, scratch.lines((text:gsub("\r?\n$", "")))) end
  vim.cmd("tab sbuffer " .. side(change.before or ""))
  local name = scratch.literal(vim.fn.fnamemodify(change.path, ":~:."))
  vim.wo[0][0].winbar = change.before and name or name .. " (new)"
  panel.map_keys(0)
  vim.cmd.diffthis()
  api.nvim_set_current_win(panel.split(side(change.after), { split = "right" }, {
    winbar = "Proposed  gy: allow  gn: deny  q: back  %#WarningMsg#" .. caution .. "%<",
    winfixwidth = false,
    number = vim.wo.number,
  }))
  vim.cmd.diffthis()
  vim.cmd("silent! normal! G999[c")
  -- "Always" is not answered from here, where what it covers is out of sight.
  for _, window in ipairs(api.nvim_tabpage_list_wins(0)) do
    vim.keymap.del("n", "gY", { buffer = api.nvim_win_get_buf(window) })
    vim.keymap.del("n", "gs", { buffer = api.nvim_win_get_buf(window) })
    vim.keymap.set("n", "q", "<Cmd>tabclose<CR>", { buffer = api.nvim_win_get_buf(window) })
  end
end

--- Shows the open question in a tab page: side by side if it changes a file.
function M.review()
  local question = questions.first()
  if not question then
    ui.warn("Nothing waits for an answer.")
  elseif has_sides(question.request) then
    compare(question)
  else
    questions.enlarge(question)
  end
end

return M
