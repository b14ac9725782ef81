-- What needs a second Neovim: keys that arrive while the agent works, quitting, and two editors on one session.
local t = ...

--- Starts a Neovim that reads its keys as it does from a terminal.
local function launch()
  local cmd = { vim.v.progpath, "--clean", "--embed", "--headless", "-n", "--cmd", "set rtp^=" .. t.root }
  local job = vim.fn.jobstart(cmd, { rpc = true })
  table.insert(t.editors, job)
  local editor = {}
  function editor.lua(code, ...) return vim.rpcrequest(job, "nvim_exec_lua", code, { ... }) end
  function editor.type(keys) vim.rpcrequest(job, "nvim_input", keys) end
  function editor.wait(code) t.wait(code, function() return editor.lua("return " .. code) == true end) end
  function editor.text(name)
    return editor.lua("return table.concat(vim.fn.getbufline(..., 1, '$'), '\\n')", name)
  end
  function editor.shows(text, name)
    t.wait(text, function() return editor.text(name or "pi://chat"):find(text, 1, true) ~= nil end)
  end
  function editor.status(text) editor.wait(("require('pi').statusline():find(%q, 1, true) ~= nil"):format(text)) end
  function editor.quit(signal)
    local server = editor.lua("return vim.api.nvim_get_proc_children(vim.fn.getpid())[1]")
    if signal then
      vim.uv.kill(vim.fn.jobpid(job), signal)
    else
      editor.type("<Esc>:qa!<CR>")
    end
    t.wait("Neovim's end", function() return vim.fn.jobwait({ job }, 0)[1] ~= -1 end)
    t.wait("its server's end", function()
      local stat = io.open(("/proc/%d/stat"):format(server))
      local text = stat and stat:read("a")
      return not stat or stat:close() and (not text or text:find("%) Z") ~= nil)
    end)
  end
  editor.lua("require('pi').setup({ cmd = ... })", t.command())
  return editor
end

local editor

t.case("an approval and a question take no window and no key from a user who is typing", {
  { "Meddle", t.call("write", { path = "meddled.txt", content = "x\n" }) },
  { "meddled.txt", t.call("ask", { question = "More?", choices = { "Yes", "No" } }) },
}, function()
  editor = launch()
  editor.type(":edit typed.txt<CR>")
  local typed = ""
  local function type_until(status)
    local function burst()
      typed = typed .. "gy 1 "
      editor.type("gy 1 ")
    end
    t.wait(status, function()
      burst()
      return editor.lua("return require('pi').statusline()"):find(status) ~= nil
    end)
    burst()
    editor.shows(typed, "typed.txt")
    t.equal(editor.lua("return { vim.fn.bufname(), vim.fn.mode() }"), { "typed.txt", "i" })
    t.equal(editor.text("typed.txt"), typed)
  end
  editor.type(":Pi ask Meddle<CR>A")
  type_until("needs approval")
  editor.wait("require('pi.questions').ready()")
  editor.type("<Esc>:Pi allow<CR>A")
  type_until("needs answer")
  editor.type("<Esc>:Pi stop<CR>")
  editor.wait("require('pi.status').state.phase == 'idle'")
end)

t.case("an approval that comes in the command-line window waits for it to close", {
  { "Historic", t.call("bash", { command = "touch historic" }) },
}, function()
  editor.type(":Pi ask Historic<CR>q:")
  editor.status("needs approval")
  t.equal(editor.lua("return { vim.fn.getcmdwintype(), vim.v.errmsg }"), { ":", "" })
  editor.type(":quit<CR>")
  editor.wait("#vim.api.nvim_list_wins() == 4 and vim.fn.getcmdwintype() == ''")
  editor.type(":Pi stop<CR>")
  editor.wait("require('pi.status').state.phase == 'idle'")
end)

t.case("@ completes a file from a few of its letters, and Enter takes the choice", {}, function()
  vim.fn.mkdir("deep")
  vim.fn.writefile({ "x" }, "deep/wonderful.txt")
  editor.type(":Pi<CR>Read @wndrfl")
  editor.wait("vim.tbl_get(vim.fn.complete_info(), 'items', 1, 'abbr') == 'deep/wonderful.txt'")
  editor.type("<Tab><CR> now")
  editor.shows("Read @deep/wonderful.txt now", "pi://input")
  editor.type("<Esc>dd")
end)

t.case("/ completes a command", {}, function()
  vim.fn.mkdir(vim.env.PI_CODING_AGENT_DIR .. "/prompts", "p")
  vim.fn.writefile({ "Polish it." }, vim.env.PI_CODING_AGENT_DIR .. "/prompts/polish.md")
  editor.type(":Pi reload<CR>:Pi<CR>/pol")
  editor.wait("vim.tbl_get(vim.fn.complete_info(), 'items', 1, 'word') == '/polish'")
  editor.type("<Tab><CR> now")
  editor.shows("/polish now", "pi://input")
  editor.type("<Esc>dd")
end)

t.case("an approval rings, and a kill keeps the queue and the draft from all but the next Neovim", {
  { "Doomed", t.call("bash", { command = "touch doomed" }) },
}, function()
  editor.lua("vim.api.nvim_ui_send = function(text) vim.g.rung = text end")
  editor.type(":Pi<CR>Doomed<CR>")
  editor.wait("vim.g.rung == '\\a'")
  editor.type("Waiting<CR>Half a thought")
  editor.status("1 queued")
  t.wait("the draft on the disk", function()
    local kept = vim.fn.glob(vim.fn.stdpath("state") .. "/pi-rpc/*.json", true, true)
    return vim.iter(kept):any(function(path) return vim.fn.readblob(path):find('"id".*Half a thought') ~= nil end)
  end)
  t.equal(require("pi.leftovers").take(vim.fn.getcwd()), { items = {} })
  editor.quit("sigkill")
  editor = launch()
  editor.type(":Pi<CR>")
  editor.shows("To go on with it, run :Pi retry")
  t.equal(editor.text("pi://input"), "Waiting\n\nHalf a thought")
  editor.type("<Esc>ggdG:Pi new<CR>")
  editor.wait("require('pi.status').state.messageCount == 0")
end)

t.case("a quit keeps the queue and the draft, and the next Neovim goes on with the run", {
  { "Marathon", t.call("bash", { command = "touch ran; echo lap$((1+1))" }) },
  { "lap2", { text = "Finished.", expect = { lacks = "Queued" } } },
}, function()
  editor.type(":Pi<CR>Marathon<CR>")
  editor.status("needs approval")
  editor.type("Queued<CR>Draft")
  editor.status("1 queued")
  editor.quit()
  editor = launch()
  editor.type(":Pi<CR>")
  editor.shows("To go on with it, run :Pi retry")
  t.equal(editor.text("pi://input"), "Queued\n\nDraft")
  editor.type("<Esc>ggdG:Pi retry<CR>")
  editor.wait("require('pi.questions').ready()")
  editor.type("gy")
  editor.shows("Finished.")
  editor.wait("require('pi.status').state.phase == 'idle'")
end)

t.case("a session that another Neovim has is forked or taken over, and a message for it is kept", {}, function()
  local function file() return vim.tbl_get(require("pi.status"), "state", "sessionFile") end
  local held = editor.lua("return require('pi.status').state.sessionFile")
  t.serve(t.command())
  local function resume()
    require("pi.session").switch("session/resume", { session = held })
    t.shows("Run :Pi takeover")
  end
  resume()
  vim.cmd.Pi("fork")
  t.shows("Finished.\n\n· This is a copy")
  assert(file() ~= held)
  resume()
  vim.cmd.Pi("takeover")
  t.wait("the session", function() return file() == held end)
  editor.shows("Another process has taken this session over.")
  editor.type(":Pi ask Mine again<CR>")
  editor.shows("Mine again", "pi://input")
  editor.type(":Pi takeover<CR>")
  t.shows("Another process has taken this session over.")
  editor.shows("Finished.")
  editor.quit()
end)
