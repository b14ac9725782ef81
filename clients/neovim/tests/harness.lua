-- What the cases need: a scripted server, the screen's text, and a user who picks from menus.
local M = { replies = {}, cases = {}, notices = {}, editors = {} }

local PATIENCE_MS = 120000

function M.lines(name)
  local buffer = vim.fn.bufnr(name)
  return buffer == -1 and {} or vim.api.nvim_buf_get_lines(buffer, 0, -1, true)
end

function M.text(name)
  return table.concat(M.lines(name), "\n")
end

--- The chat's lines after its first paragraph, which says that the model is scripted.
function M.conversation()
  local lines = M.lines("pi://chat")
  assert(lines[1]:find("scripted"), lines[1])
  return vim.list_slice(lines, 3)
end

function M.screen()
  vim.cmd.redraw()
  local cells = {}
  for row = 1, vim.o.lines do
    for column = 1, vim.o.columns do
      table.insert(cells, vim.fn.screenstring(row, column))
    end
  end
  return table.concat(cells)
end

function M.wait(what, condition)
  assert(vim.wait(PATIENCE_MS, condition, 20), "timed out waiting for " .. what)
end

function M.equal(actual, expected)
  assert(vim.deep_equal(actual, expected), vim.inspect(actual) .. " is not " .. vim.inspect(expected))
end

function M.shows(text)
  M.wait(text, function() return M.text("pi://chat"):find(text, 1, true) ~= nil end)
end

function M.status(text)
  M.wait(text, function() return require("pi").statusline():find(text, 1, true) ~= nil end)
end

function M.idle()
  M.wait("the run's end", function() return vim.tbl_get(require("pi.status"), "state", "phase") == "idle" end)
end

--- Sends `text`, and waits for the run that shows `answer` to end.
function M.ask(text, answer)
  vim.cmd.Pi("ask " .. text)
  M.shows(answer)
  M.idle()
end

--- Presses `keys` in the input's window.
function M.press(keys)
  vim.api.nvim_set_current_win(select(2, require("pi.panel").open()))
  vim.api.nvim_feedkeys(vim.keycode(keys), "mtx", false)
end

--- Presses `keys` once the open question has been there long enough to be answered.
function M.answer(keys)
  M.wait("a question", require("pi.questions").ready)
  M.press(keys)
end

function M.said(text)
  M.wait(text, function() return table.concat(M.notices, "\n"):find(text, 1, true) ~= nil end)
  M.notices = {}
end

--- Opens a new file of `lines` beside the chat.
function M.edit(name, lines)
  vim.fn.writefile(lines, name)
  vim.cmd("1wincmd w | silent hide edit " .. name)
end

--- Picks, from each of the next menus, the first item that has the next of these texts.
function M.choose(...)
  local wanted = { ... }
  vim.ui.select = function(items, options, done)
    local text = table.remove(wanted, 1)
    local labels = vim.tbl_map(options.format_item or tostring, items)
    for index, label in ipairs(labels) do
      if label:find(text, 1, true) then
        return done(items[index])
      end
    end
    error(text .. " is not among " .. vim.inspect(labels))
  end
end

--- Picks a point in the tree, and waits for the list of its files.
function M.go_back(text)
  M.choose(text)
  vim.cmd.Pi("tree")
  M.wait("the list of files", function() return vim.bo.filetype == "pichecklist" end)
end

function M.call(name, arguments)
  return { toolCalls = { { name = name, arguments = arguments } } }
end

function M.replace(path, old, new)
  return M.call("edit", { path = path, edits = { { oldText = old, newText = new } } })
end

--- One reply with the calls of several.
function M.together(...)
  return { toolCalls = vim.tbl_map(function(reply) return reply.toolCalls[1] end, { ... }) }
end

function M.command(...)
  return { "pi-rpc", "--scripted-model", M.script, ... }
end

--- Goes on in a new session of a server with this command line.
function M.serve(cmd)
  for _, buffer in ipairs(vim.fn.getbufinfo({ buflisted = 1, bufmodified = 1 })) do
    vim.api.nvim_buf_call(buffer.bufnr, function() vim.cmd("silent edit!") end)
  end
  require("pi").setup({ cmd = cmd })
  vim.cmd.Pi("restart")
  M.status("starting")
  M.idle()
  M.new_session()
  M.press("ggdG")
end

--- Declares a case. `replies` pairs a text in the model's last message with its reply.
function M.case(name, replies, run)
  for _, pair in ipairs(replies) do
    local reply = type(pair[2]) == "string" and { text = pair[2] } or pair[2]
    table.insert(M.replies, vim.tbl_extend("error", reply, { when = { lastMessageContains = pair[1] } }))
  end
  table.insert(M.cases, { name = name, run = run, replies = M.replies })
end

--- Declares the cases of one file. The servers that they start have only their replies.
function M.load(path)
  M.replies = {}
  assert(loadfile(path))(M)
end

function M.new_session()
  local done = false
  require("pi.session").switch("session/new", nil, function() done = true end)
  M.wait("a new session", function() return done end)
end

--- Leaves once the server has, so that its folder can be removed.
local function quit(status)
  vim.tbl_map(vim.fn.jobstop, M.editors)
  for _, client in ipairs(vim.lsp.get_clients()) do
    client:stop()
  end
  M.wait("the server's end", function() return #vim.api.nvim_get_proc_children(vim.fn.getpid()) == 0 end)
  vim.cmd.cquit({ count = status })
end

--- Runs the cases in order in a scratch project, and stops at the first failure.
function M.run()
  local project = vim.fn.tempname()
  vim.fn.mkdir(project)
  vim.fn.chdir(project)
  vim.env.PI_CODING_AGENT_DIR = vim.fn.tempname()
  vim.fn.mkdir(vim.env.PI_CODING_AGENT_DIR)
  vim.env.XDG_STATE_HOME = vim.fn.tempname()
  vim.notify = function(message) table.insert(M.notices, message) end
  M.script = vim.fn.tempname()
  for _, case in ipairs(M.cases) do
    vim.fn.writefile({ vim.json.encode(case.replies) }, M.script)
    local started = vim.uv.hrtime()
    local passed, problem = xpcall(function()
      case.run()
      M.equal(vim.v.errmsg, "")
    end, debug.traceback)
    local seconds = (vim.uv.hrtime() - started) / 1e9
    io.stdout:write(("%-5s %s (%.1f s)\n"):format(passed and "ok" or "FAIL", case.name, seconds))
    if not passed then
      io.stdout:write(problem, "\nThe chat ends:\n", M.text("pi://chat"):sub(-2000), "\n")
      io.stdout:write("Notices: ", vim.inspect(M.notices), "\n")
      quit(1)
    end
  end
  quit(0)
end

return M
