-- Starting, talking and ending.
local t = ...
local pi = require("pi")

local function health()
  vim.cmd("silent checkhealth pi")
  t.wait("the report", function() return vim.bo.filetype == "checkhealth" end)
  local report = t.text("%")
  vim.cmd("bwipeout")
  return report
end

t.case("the help has a tag for each subcommand, and the tags file is current", {}, function()
  vim.fn.mkdir("doc")
  vim.fn.writefile(vim.fn.readfile(t.root .. "/doc/pi.txt"), "doc/pi.txt")
  vim.cmd.helptags("doc")
  t.equal(vim.fn.readfile(t.root .. "/doc/tags"), vim.fn.readfile("doc/tags"))
  for _, name in ipairs(vim.fn.getcompletion("Pi ", "cmdline")) do
    t.equal(vim.list_contains(vim.fn.getcompletion(":Pi-" .. name, "help"), ":Pi-" .. name), true)
  end
  t.equal(vim.fn.getcompletion("Pi re", "cmdline"), { "reload", "rename", "restart", "resume", "retry", "review" })
end)

t.case("a missing executable is named, and the message is kept", {}, function()
  pi.setup({ cmd = { "no-such-pi-rpc" } })
  vim.cmd.Pi("ask Hello")
  t.shows('Cannot find "no-such-pi-rpc". Install pi-rpc')
  t.equal(t.lines("pi://input"), { "Hello" })
  t.equal(pi.statusline(), "")
  assert(health():find("ERROR.*Cannot find"))
end)

t.case("a server that cannot start is reported once, and the message is kept", {}, function()
  pi.setup({ cmd = { "pi-rpc", "--no-such-flag" } })
  t.press("<CR>")
  t.equal(pi.statusline(), "starting")
  t.shows("Run :checkhealth pi")
  t.equal({ t.lines("pi://input"), pi.statusline() }, { { "Hello" }, "" })
  assert(health():find("--no-such-flag", 1, true))
  t.equal(t.notices, {})
end)

t.case("a server that refuses to initialize is ended, and the message is kept", {}, function()
  pi.setup({ cmd = { "pi-rpc", "--provider", "nope", "--model", "x" } })
  t.press("<CR>")
  t.shows("There is no model 'nope/x'")
  t.wait("the message", function() return t.text("pi://input") == "Hello" end)
  t.equal(pi.statusline(), "")
end)

t.case("a session that cannot be opened is named", {}, function()
  pi.setup({ cmd = { "pi-rpc", "--session", "no-such-session" } })
  vim.cmd.Pi()
  t.shows("There is no session 'no-such-session'")
  vim.lsp.get_clients({ name = "pi-rpc" })[1]:stop()
  t.shows("Send a message or run :Pi")
end)

t.case("a missing key is named, and the message is kept", {}, function()
  pi.setup({ cmd = { "pi-rpc", "--model", "anthropic/claude-sonnet-4-5" } })
  t.press("<CR>")
  t.wait("the message", function() return t.text("pi://input") == "Hello" end)
  assert(t.text("pi://chat"):find("❯") == nil and t.text("pi://chat"):find("ANTHROPIC_API_KEY"))
  assert(health():find("A prompt would fail.*ANTHROPIC_API_KEY"))
  vim.lsp.get_clients({ name = "pi-rpc" })[1]:stop()
  t.shows("Send a message or run :Pi")
end)

t.case("a prompt is answered, and the statusline has the model and the context", {
  { "Hello", { thinking = "A greeting.", text = "Good day.\nWhat now?", usage = { input_tokens = 12000 } } },
}, function()
  vim.fn.writefile({
    "def setup(pi):",
    "    @pi.register_command('poll')",
    "    async def poll(arguments, ctx):",
    "        colour = await ctx.ui.select('Colour?', ['red', 'blue'])",
    "        ctx.ui.notify(f'Chose {colour}, {await ctx.ui.confirm(\"Sure?\", colour)}')",
    "    @pi.register_command('name')",
    "    async def name(arguments, ctx):",
    "        ctx.ui.notify(f'Named {await ctx.ui.input(\"Name?\", \"Be brief.\")!r}')",
    "    @pi.register_command('draft')",
    "    async def draft(arguments, ctx):",
    "        text = await ctx.ui.editor('100% yours', 'one' + chr(10) + 'two')",
    "        ctx.ui.notify(f'{arguments}: {text!r}')",
  }, "poll.py")
  vim.fn.writefile({ '{"compaction": {"keepRecentTokens": 2}}' }, vim.env.PI_CODING_AGENT_DIR .. "/settings.json")
  pi.setup({ cmd = { "pi-rpc", "--scripted-model", t.script, "--extension", "poll.py" } })
  t.press("<CR>")
  t.shows("What now?")
  t.idle()
  t.equal(t.conversation(), { "❯ Hello", "", "● Thinking", "│ A greeting.", "", "Good day.", "What now?" })
  t.equal(t.lines("pi://input"), { "" })
  t.status("scripted-model · 12k/")
end)

t.case("a restart goes on with the session in another process", {}, function()
  local before, server = t.conversation(), vim.api.nvim_get_proc_children(vim.fn.getpid())[1]
  vim.cmd.Pi("restart")
  t.status("starting")
  t.idle()
  t.equal(t.conversation(), before)
  assert(vim.api.nvim_get_proc_children(vim.fn.getpid())[1] ~= server)
end)

t.case("the picker resumes a session", {}, function()
  local before = t.conversation()
  t.new_session()
  t.equal(t.conversation(), {})
  t.choose("Hello")
  vim.cmd.Pi("resume")
  t.shows("What now?")
  t.equal(t.conversation(), before)
end)

t.case("an extension's questions are menus", {}, function()
  t.choose("blue", "Yes")
  vim.cmd.Pi("ask /poll")
  t.answer("ga")
  t.answer("ga")
  t.shows("Chose blue, True")
end)

t.case("a question outlasts a menu that is left, and can be declined or answered by number", {}, function()
  vim.ui.select = function(_, _, done) done(nil) end
  vim.cmd.Pi("ask /poll")
  t.answer("ga")
  t.answer("gy")
  t.said("This question needs an answer")
  assert(t.screen():find("Colour%?.*1%. red.*2%. blue"))
  t.answer("gn")
  t.answer(":Pi answer 2<CR>")
  t.shows("Chose None, False")
end)

t.case("an extension asks for a line", {}, function()
  vim.ui.input = function(options, done)
    t.equal(options.prompt, "Name? ")
    done("Ada")
  end
  vim.cmd.Pi("ask /name")
  t.status("needs answer")
  assert(t.screen():find("Be brief.", 1, true))
  t.answer("ga")
  t.shows("Named 'Ada'")
  vim.cmd.Pi("ask /name")
  t.answer("gn")
  t.shows("Named None")
end)

t.case("an extension's text is edited in a window, which closes however that ends", {}, function()
  local function draft(name, ending, answer)
    t.press("i/draft " .. name .. "<CR><Esc>")
    t.answer("ga")
    t.equal(t.lines("%"), { "one", "two" })
    t.equal(vim.api.nvim_win_get_config(0).title[1][1], " 100% yours ")
    vim.api.nvim_buf_set_lines(0, -1, -1, true, { "3" })
    vim.cmd(ending)
    t.shows(answer and name .. ": " .. answer or "")
    t.wait("the editor's end", function() return #vim.api.nvim_list_wins() == 3 end)
    t.equal(vim.fn.bufname(), "pi://input")
  end
  draft("written", "write", [['one\ntwo\n3']])
  draft("left", "wq", [['one\ntwo\n3']])
  draft("declined", "quit!", "None")
  draft("stopped", "Pi stop")
  t.wait("the text of the withdrawn question", function() return t.text("pi://input") == "one\ntwo\n3" end)
  t.press("ggdG")
end)

t.case("later waits for the end of the work, and always allows the same command again", {
  { "Twice", t.call("bash", { command = "echo pass$(ls | grep -c mark); touch mark" }) },
  { "pass0", t.call("bash", { command = "echo pass$(ls | grep -c mark); touch mark" }) },
  { "pass1", { text = "Both ran.", expect = { lacks = "Afterwards" } } },
  { "Afterwards", "Followed up." },
}, function()
  t.new_session()
  vim.cmd.Pi("ask Twice")
  t.status("needs approval")
  vim.cmd.Pi("later Afterwards")
  t.status("1 queued")
  t.answer("gY")
  t.shows("Both ran.\n\n❯ Afterwards\n\nFollowed up.")
  t.idle()
end)

t.case("compact passes its text on, and a redrawn session has the summary after what it stands for", {
  { "Mind the marks", { text = "In short.", ["repeat"] = true } },
}, function()
  vim.cmd.Pi("compact Mind the marks")
  t.shows("● Summary of earlier work\n│ In short.")
  t.wait("the old size to go", function() return pi.statusline():gsub(" · %$.*", "") == "scripted-model" end)
  local redrawn = false
  require("pi.session").redraw(function() redrawn = true end)
  t.wait("the snapshot", function() return redrawn end)
  assert(t.text("pi://chat"):find("❯ Twice.*Followed up.*● Summary of earlier work\n│ In short."))
end)

t.case("the chosen model is shown, and answers", {
  { "Which", { text = "Haiku here.", expect = { model = "claude-haiku-4-5" } } },
}, function()
  t.new_session()
  t.choose("anthropic/claude-haiku-4-5", "scripted-model")
  vim.cmd.Pi("model")
  t.status("Haiku")
  t.ask("Which", "Haiku here.")
  vim.cmd.Pi("model")
  t.status("scripted-model")
  local settings = vim.json.decode(vim.fn.readblob(vim.env.PI_CODING_AGENT_DIR .. "/settings.json"))
  t.equal(settings.defaultModel, "scripted-model")
end)

t.case("a running command's last lines are in view under a full window", {
  { "Trickle", vim.tbl_extend("error", t.call("bash", { command = "seq 9; tail -f /dev/null" }), {
    text = ("line\n"):rep(50),
  }) },
}, function()
  vim.cmd.Pi("ask Trickle")
  t.answer("gy")
  t.wait("the output", function() return t.screen():find("│ 5.*│ 9") ~= nil end)
  vim.cmd.Pi("stop")
  t.idle()
end)

t.case("the panel leaves room for files on a small screen, and closes as one", {}, function()
  local function chat() return vim.fn.bufwinid("pi://chat") end
  vim.cmd("botright 5new | close")
  t.wait("the input's height", function() return vim.fn.winheight(vim.fn.bufwinid("pi://input")) <= 2 end)
  vim.o.columns = 50
  vim.cmd.doautocmd("VimResized")
  t.equal(vim.api.nvim_win_get_width(chat()), 25)
  vim.api.nvim_set_current_win(chat())
  vim.cmd.quit()
  t.wait("the input to close", function() return #vim.api.nvim_list_wins() == 1 end)
  t.press("")
  t.equal({ vim.api.nvim_win_get_width(chat()), vim.o.cmdheight }, { 50, 1 })
  vim.cmd.Pi("close")
  vim.o.columns = 80
end)

t.case("typing steers a run, and an allowed call's output is folded", {
  { "Count", t.call("bash", { command = "seq 3" }) },
  { "Backwards", "Steered." },
}, function()
  t.new_session()
  vim.cmd.Pi("ask Count")
  t.status("needs approval")
  t.press("iBackwards<CR><Esc>")
  t.status("1 queued")
  t.answer("gy")
  t.shows("│ 1\n│ 2\n│ 3\n\n❯ Backwards\n\nSteered.")
  t.idle()
  local function assert_folded()
    vim.api.nvim_win_call(vim.fn.bufwinid("pi://chat"), function()
      t.equal({ vim.fn.foldclosed(6), vim.fn.foldclosedend(6), vim.fn.foldlevel(6) }, { 5, 8, 1 })
    end)
  end
  assert_folded()
  vim.cmd.Pi("close")
  t.press("")
  assert_folded()
  local live, redrawn = t.conversation(), false
  require("pi.session").redraw(function() redrawn = true end)
  t.wait("the snapshot", function() return redrawn end)
  t.equal(t.conversation(), live)
end)

t.case("a denial's reason reaches the model", {
  { "Make a file", t.call("write", { path = "denied.txt", content = "x" }) },
  { "not today", "Understood." },
}, function()
  vim.cmd.Pi("ask Make a file")
  t.answer(":Pi deny not today<CR>")
  t.shows("Understood.")
  t.shows("✗ Denied: Write denied.txt")
  t.idle()
  t.equal(vim.fn.filereadable("denied.txt"), 0)
end)

t.case("stop closes the approval, and hands queued input back once", {
  { "Wait", t.call("bash", { command = "touch stopped.txt" }) },
}, function()
  vim.cmd.Pi("ask Wait")
  t.status("needs approval")
  t.press("iFirst<CR>Second<CR>Draft<Esc>")
  t.status("2 queued")
  vim.cmd.Pi("unqueue")
  t.wait("the queue", function() return t.text("pi://input") == "First\n\nSecond\n\nDraft" end)
  t.press("ggdGiFirst<CR>Second<M-CR>Draft<Esc>")
  t.status("2 queued")
  vim.cmd.Pi("stop")
  t.idle()
  t.new_session()
  t.equal(t.text("pi://input"), "First\n\nSecond\n\nDraft")
  t.equal(#vim.api.nvim_list_wins(), 3)
  t.equal(vim.fn.filereadable("stopped.txt"), 0)
  t.press("ggdG")
end)

t.case("a range attaches unsaved lines, and an edit to them stays unsaved", {
  { "typed 👍\nthree\n```", t.replace("unsaved.txt", "three", "3") },
  { "unsaved.txt", "Edited the buffer." },
}, function()
  t.edit("unsaved.txt", { "one", "two", "three", "four" })
  vim.api.nvim_buf_set_lines(0, 1, 2, true, { "typed 👍" })
  vim.cmd("2,3Pi ask Look")
  t.shows('● Attached unsaved.txt:2-3')
  t.wait("the approval", require("pi.questions").ready)
  vim.cmd.Pi("review")
  t.equal({ vim.wo.diff, t.lines("%") }, { true, { "one", "typed 👍", "3", "four" } })
  vim.cmd.normal("gy")
  t.shows("Edited the buffer.")
  t.idle()
  t.equal(vim.fn.tabpagenr("$"), 1)
  t.equal(t.lines("unsaved.txt"), { "one", "typed 👍", "3", "four" })
  t.equal(vim.fn.readfile("unsaved.txt"), { "one", "two", "three", "four" })
end)

t.case("a saved buffer is edited and saved, and the model hears of new errors", {
  { "Break it", t.replace("checked.txt", "fine", "oops") },
  { "No oops allowed", "I broke it." },
}, function()
  t.new_session()
  t.edit("checked.txt", { "fine" })
  vim.api.nvim_create_autocmd("BufWritePost", {
    buffer = 0,
    once = true,
    callback = function(event)
      local found = { { lnum = 0, col = 0, message = "No oops allowed" } }
      vim.diagnostic.set(vim.api.nvim_create_namespace("linter"), event.buf, found)
    end,
  })
  vim.cmd.Pi("ask Break it")
  t.answer("gy")
  t.shows("I broke it.")
  t.idle()
  t.equal(vim.fn.readfile("checked.txt"), { "oops" })
  vim.cmd.Pi("diff")
  t.wait("the diff", function() return t.text("%"):find("-fine\n+oops", 1, true) ~= nil end)
  vim.cmd.tabclose()
end)

t.case("branching restores files, asks before it overwrites the user's, and can return", {}, function()
  t.edit("checked.txt", { "mine" })
  t.go_back("❯ Break it")
  assert(t.text("%"):find("^%[ %] restore checked.txt: "))
  vim.cmd.normal("x\r")
  t.shows("Restored: checked.txt")
  t.equal({ vim.fn.readfile("checked.txt"), t.lines("checked.txt") }, { { "fine" }, { "fine" } })
  t.equal(t.lines("pi://input"), { "Break it" })
  t.go_back("I broke it.")
  t.equal(t.lines("%"), { "[x] restore checked.txt" })
  vim.cmd.normal("a\r")
  t.shows("I broke it.")
  t.wait("the prompt to leave the input", function() return t.text("pi://input") == "" end)
  t.equal(vim.fn.readfile("checked.txt"), { "fine" })
end)

local ODD = "\27[2J\27]0;title\7 nul\0 %{1+1} é👍\nvim: set shiftwidth=13 :"
t.case("control characters and modelines stay text", { { "Be odd", ODD } }, function()
  vim.o.modeline = true
  t.ask("Be odd", ODD)
  vim.api.nvim_buf_call(vim.fn.bufnr("pi://chat"), function()
    vim.cmd("doautocmd BufEnter") -- Reads modelines, where they are on.
    t.equal(vim.bo.shiftwidth, 8)
  end)
end)

t.case("20,000 deltas arrive whole, and 10 MB of output is capped", {
  { "Flood", { text = ("é👍 x"):rep(20000) .. "END", chunkSize = 4 } },
  { "Spill", t.call("bash", { command = "yes 0123456789 | head -c 10000000; echo spilt$((1+1))" }) },
  { "spilt2", "That was a lot." },
}, function()
  t.new_session()
  vim.cmd.Pi("ask Spill")
  t.answer("gy")
  t.shows("That was a lot.")
  t.idle()
  t.shows("spilt2")
  assert(#t.text("pi://chat") < 100000)
  t.new_session()
  vim.cmd.Pi("ask Flood")
  t.shows("END")
  t.idle()
  t.equal(table.concat(t.conversation(), "", 3), ("é👍 x"):rep(20000) .. "END")
  assert(vim.iter(t.conversation()):all(function(line) return #line < 4010 end))
end)

t.case("a child shows only as its parent's call", {
  { "Hand over", t.call("agent", { task = "Errand" }) },
  { "Errand", "Ran it." },
  { "Ran it.", "Heard back." },
}, function()
  t.new_session()
  vim.cmd.Pi("ask Hand over")
  t.shows("Heard back.")
  t.idle()
  t.equal(select(2, t.text("pi://chat"):gsub("Errand", "")), 1)
  t.equal(select(2, t.text("pi://chat"):gsub("Ran it", "")), 1)
end)

t.case("after a crash, the approval is gone, queued input is back and the session resumes", {
  { "Still there?", { text = "Still here.", expect = { contains = "Begin" } } },
  { "Begin", t.call("bash", { command = "true" }) },
}, function()
  t.new_session()
  vim.cmd.Pi("ask Begin")
  t.status("needs approval")
  vim.cmd.Pi("ask Still there?")
  t.status("1 queued")
  local servers = vim.api.nvim_get_proc_children(vim.fn.getpid())
  t.equal(#servers, 1)
  vim.uv.kill(servers[1], "sigkill")
  t.shows("Send a message or run :Pi to resume the session.")
  t.shows("✗ true\n│ Interrupted.")
  t.equal(t.lines("pi://input"), { "Still there?" })
  t.equal(#vim.api.nvim_list_wins(), 3)
  t.press("<CR>")
  t.shows("Still here.")
  t.shows("❯ Begin\n\n✗ true")
end)
