-- The questions of the model and of extensions. A menu opens only when the user asks to answer one.
local input = require("pi.input")
local questions = require("pi.questions")
local scratch = require("pi.scratch")
local ui = require("pi.ui")
local api = vim.api

local M = {}

-- A choice such as "Something else…" leads to another question, which opens at once if it comes this soon.
local SEQUEL_MS = 1000

local sequel_until = 0

local function choices(dialog)
  return dialog.kind == "confirm" and { "Yes", "No" } or dialog.options
end

local function choose(question, choice)
  sequel_until = vim.endswith(choice, "…") and vim.uv.now() + SEQUEL_MS or 0
  if question.request.kind == "confirm" then
    choice = choice == "Yes"
  end
  questions.answer(question, { value = choice })
end

--- If the question was withdrawn while the user typed, their text goes to the input.
local function reply(question, text)
  if text and not questions.answer(question, { value = text }) then
    input.restore({ { text = text } })
  end
end

--- Several lines, as for a commit message: writing answers, and leaving declines.
local function edit(question)
  local dialog, written = question.request, false
  local buffer = scratch.create("text")
  api.nvim_buf_set_name(buffer, "pi://answer/" .. buffer)
  table.insert(question.buffers, buffer)
  api.nvim_buf_set_lines(buffer, 0, -1, true, scratch.lines(dialog.message or ""))
  vim.bo[buffer].buftype, vim.bo[buffer].bufhidden, vim.bo[buffer].modified = "acwrite", "wipe", false
  local function text() return table.concat(api.nvim_buf_get_lines(buffer, 0, -1, true), "\n") end
  api.nvim_create_autocmd("BufWriteCmd", {
    buffer = buffer,
    callback = function()
      local answer = text()
      vim.bo[buffer].modified, written = false, true
      vim.schedule(function() reply(question, answer) end) -- Later, or `:wq` would go on to close another window.
    end,
  })
  api.nvim_create_autocmd("BufUnload", {
    buffer = buffer,
    callback = function()
      local withdrawn, typed = questions.first() ~= question, text()
      vim.schedule(function()
        if not written and withdrawn and typed ~= (dialog.message or "") then
          reply(question, typed)
        elseif not written then
          questions.answer(question, question.refusal)
        end
      end)
    end,
  })
  vim.cmd.stopinsert()
  local width, height = math.min(80, vim.o.columns - 4), math.floor(vim.o.lines / 2)
  api.nvim_open_win(buffer, true, {
    relative = "editor",
    width = width,
    height = height,
    row = math.floor(height / 2) - 1,
    col = math.floor((vim.o.columns - width) / 2) - 1,
    border = "rounded",
    title = " " .. scratch.label(dialog.title) .. " ",
    footer = " :w answers  :q! declines ",
  })
end

--- Leaving a menu or a prompt leaves the question open.
local function put(question)
  local dialog = question.request
  local prompt = scratch.label(dialog.title)
  if choices(dialog) then
    ui.pick(prompt, choices(dialog), tostring, function(choice) choose(question, choice) end)
  elseif dialog.kind == "editor" then
    edit(question)
  else
    vim.ui.input({ prompt = prompt .. " " }, function(text) reply(question, text) end)
  end
end

function M.ask(_, dialog)
  local lines = { dialog.title, dialog.message }
  for number, choice in ipairs(choices(dialog) or {}) do
    table.insert(lines, ("%d. %s"):format(number, choice))
  end
  local question = {
    request = dialog,
    kind = "answer",
    title = "Question",
    keys = "ga: answer  gn: decline",
    notes = {},
    text = table.concat(lines, "\n"),
    filetype = "text",
    refusal = vim.empty_dict(),
  }
  if dialog.kind == "input" and vim.uv.now() < sequel_until then
    vim.schedule(function() return questions.first() == question and put(question) end)
  end
  sequel_until = 0
  return questions.ask(question)
end

--- Answers the open dialog with `text`, which may be the number of a choice. Without any, it asks for the answer.
function M.answer(text)
  local question = questions.current()
  if not question then
    return
  end
  local options = choices(question.request)
  if question.kind ~= "answer" then
    ui.warn("This call needs approval: press gy or gn.")
  elseif not text then
    put(question)
  elseif not options then
    reply(question, text)
  else
    local choice = options[tonumber(text)]
      or vim.iter(options):find(function(option) return option:lower() == text:lower() end)
    if choice then
      choose(question, choice)
    else
      ui.warn(("Give a number from 1 to %d, or press ga."):format(#options))
    end
  end
end

return M
