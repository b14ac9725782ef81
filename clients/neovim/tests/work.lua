-- The rest of a day's work: signing in, settings, files, restores, jobs, children and attempts.
local t = ...
local status = require("pi.status")

local function in_chat(text, keys)
  vim.api.nvim_set_current_win(vim.fn.bufwinid("pi://chat"))
  vim.cmd("normal! G$")
  assert(vim.fn.search("\\V" .. text, "bcW") > 0, text)
  vim.api.nvim_feedkeys(vim.keycode(keys), "mtx", false)
end

local function place()
  return vim.fn.expand("%:t") .. ":" .. vim.fn.line(".")
end

local function holds(name, text)
  t.wait(name .. " to be " .. text, function() return t.text(name) == text end)
end

t.case("with no key, the chat says so at once, and a model from the catalogue asks for one and is remembered", {
}, function()
  local settings = vim.env.PI_CODING_AGENT_DIR .. "/settings.json"
  os.remove(settings)
  t.serve({ "pi-rpc" })
  t.shows("Run :Pi login")
  assert(not t.text("pi://chat"):find("pi-rpc login", 1, true))
  t.equal(select(2, t.text("pi://chat"):gsub("Run ", "")), 1)
  vim.fn.inputsecret = function() return "made-up-key" end
  vim.ui.input = function(_, done) done("groq qwen") end
  t.choose("Search all models", "groq/")
  vim.cmd.Pi("model")
  t.said("Using groq/")
  t.equal({ status.state.modelProblem, vim.json.decode(vim.fn.readblob(settings)).defaultProvider }, { nil, "groq" })
  assert(not t.text("pi://chat"):find("made-up-key", 1, true))
  t.choose("")
  vim.cmd.Pi("logout")
  t.wait("the key to go", function() return status.state.modelProblem ~= nil end)
  vim.cmd.Pi("login groq")
  t.wait("the key", function() return status.state.modelProblem == nil end)
  vim.fn.inputsecret = nil
  os.remove(settings)
  os.remove(vim.env.PI_CODING_AGENT_DIR .. "/auth.json")
end)

t.case("a sign-in opens the browser, and takes the address at which that ended", {}, function()
  t.serve({ "pi-rpc" })
  local open, url = vim.ui.open, nil
  vim.ui.open = function(address) url = address end
  t.choose("browser")
  vim.cmd.Pi("login")
  t.wait("the browser", function() return url ~= nil end)
  vim.ui.open = open
  t.shows(url)
  local back = vim.uri_decode(url:match("redirect_uri=([^&]+)"))
  vim.cmd.Pi("login " .. back .. "?error=access_denied&state=wrong")
  t.shows("redirectUrl")
  -- A refusal, since a code would be sent to the provider.
  vim.cmd.Pi("login " .. back .. "?error=access_denied&state=" .. url:match("[?&]state=([^&]+)"))
  t.shows("refused in the browser")
  local answered = false
  require("pi.session").request("session/state", nil, function() answered = true end)
  t.wait("both answers", function() return answered end)
  t.equal(select(2, t.text("pi://chat"):gsub("refused in the browser", "")), 1)
end)

t.case("the four tools are on, unless the user chose otherwise", {}, function()
  local function tools() return vim.fn.sort(status.state.activeTools) end
  t.serve(t.command("--tools", "read"))
  t.equal(tools(), { "read" })
  local settings = vim.env.PI_CODING_AGENT_DIR .. "/settings.json"
  vim.fn.writefile({ '{"defaultTools": ["-fetch"]}' }, settings)
  t.serve(t.command())
  t.equal(tools(), { "agent", "ask", "bash", "edit", "read", "todo", "write" })
  os.remove(settings)
  vim.cmd.Pi("reload")
  t.shows("Read the settings")
  t.new_session()
  t.equal(tools(), { "agent", "ask", "bash", "edit", "fetch", "read", "todo", "write" })
end)

t.case("an approval shows its rule and keeps its keys in sight, and the rule can be saved", {
  { "Long one", t.call("bash", { command = "touch " .. ("long.txt "):rep(200) }) },
  { "Short one", t.call("bash", { command = "touch kept && expr made2" }) },
  { "made2", t.call("bash", { command = "touch kept && expr made2" }) },
  { "made2", "Made twice." },
}, function()
  vim.o.laststatus = 3
  t.edit("elsewhere.txt", { "x" })
  vim.cmd.Pi("ask Long one")
  t.said("pi waits for your approval")
  assert(t.screen():find("gy: allow  gn: deny", 1, true))
  vim.o.laststatus = 2
  vim.cmd.Pi("stop")
  t.idle()
  vim.cmd.Pi("ask Short one")
  t.status("needs approval")
  assert(t.screen():find("gs: allow, and save the rule"))
  t.answer("gs")
  t.shows("Made twice.")
  t.idle()
  t.equal(#vim.fn.glob(vim.env.PI_CODING_AGENT_DIR .. "/pi-rpc/rules/*.json", false, true), 1)
end)

t.case("a repeated key does not answer the next approval, and a hidden one is shown first", {
  { "Three", t.together(unpack(vim.tbl_map(function(name)
    return t.call("bash", { command = "touch " .. name })
  end, { "first", "second", "third" }))) },
}, function()
  vim.cmd.Pi("ask Three")
  t.wait("the approval", require("pi.questions").ready)
  local pressed = false
  vim.api.nvim_create_autocmd("User", {
    pattern = "PiStatus",
    callback = function()
      local question = require("pi.questions").first()
      if question and question.request.args.command == "touch second" then
        pressed = true
        vim.cmd.Pi("allow")
        return true
      end
    end,
  })
  t.press("gygy")
  t.wait("the second approval", function() return pressed end)
  t.said("too soon")
  t.wait("the approval", require("pi.questions").ready)
  vim.cmd.tabnew()
  vim.cmd.Pi("allow")
  t.said("Here is the question")
  assert(t.screen():find("Allow bash%?.*touch second"))
  vim.cmd.Pi("stop")
  t.idle()
  vim.cmd.tabclose()
  t.equal(vim.tbl_map(vim.fn.filereadable, { "first", "second", "third" }), { 1, 0, 0 })
end)

t.case("the model's question takes the user's own words", {
  { "Store it", t.call("ask", { question = "Which store?", choices = { "SQLite", "Files" } }) },
  { "Tape", "Tape it is." },
}, function()
  vim.cmd.Pi("ask Store it")
  t.choose("Something else")
  vim.ui.input = function(_, done) done(nil) end
  t.status("needs answer")
  assert(t.screen():find("Which store%?.*1%. SQLite.*2%. Files.*3%. Something else"))
  t.answer("ga")
  t.answer(":Pi answer Tape<CR>")
  t.shows("Tape it is.")
  t.idle()
end)

t.case("thinking, permissions and the sandbox are shown and changed", {}, function()
  assert(t.screen():find("sandbox: ", 1, true))
  t.choose("anthropic/claude-sonnet-4-6")
  vim.cmd.Pi("model sonnet")
  t.status("Sonnet")
  vim.cmd.Pi("thinking high")
  vim.cmd.Pi("sandbox off")
  t.choose("auto")
  vim.cmd.Pi("permissions")
  t.wait("the settings", function() return status.settings() == "thinking: high · permissions: auto · sandbox: off" end)
  vim.cmd.Pi("sandbox none")
  t.shows("workspace")
  t.serve(t.command("--permissions", "auto"))
end)

t.case("a failed run is retried, and then named, copied, priced and exported", {
  { "Shaky", { error = { status = 400, message = "Not now." } } },
  { "Shaky", { text = "Steady.", usage = { input_tokens = 100000, output_tokens = 0 } } },
}, function()
  t.choose("anthropic/claude-sonnet-4-6")
  vim.cmd.Pi("model sonnet")
  t.status("Sonnet")
  t.ask("Shaky", ":Pi retry")
  vim.cmd.Pi("retry")
  t.status("$0.30")
  vim.cmd.Pi("rename A steady one")
  t.wait("the name", function() return vim.startswith(status.settings(), "A steady one · ") end)
  vim.cmd.Pi("copy")
  t.said("The last reply is in")
  t.equal(vim.fn.getreg('"'), "Steady.")
  vim.cmd.Pi("cost")
  t.shows("This session has cost $0.30.\n· Tokens: 100000 in")
  vim.fn.writefile({ "old" }, "out.md")
  t.choose("Overwrite")
  vim.cmd.Pi("export out.md")
  t.shows("Exported to")
  assert(vim.fn.readblob("out.md"):find("Steady.", 1, true))
end)

t.case("attached lines follow edits, and come back with their prompt, which replaces the last such", {
  { "Explain", { text = "Explained.", expect = { contains = "lines 3-4\n```\nalpha\nbeta\n```" } } },
  { "Another", "Other." },
}, function()
  t.new_session()
  t.edit("moving.txt", { "alpha", "beta", "gamma" })
  vim.cmd("1,2Pi attach")
  vim.cmd("normal! ggOnew\rnewer")
  t.press("iExplain<CR><Esc>")
  t.shows("● Attached moving.txt:3-4")
  t.shows("Explained.")
  t.idle()
  t.ask("Another", "Other.")
  t.choose("❯ Another", "❯ Explain")
  vim.cmd.Pi("tree")
  holds("pi://input", "Another")
  vim.api.nvim_buf_set_lines(vim.fn.bufnr("moving.txt"), 0, 1, true, {})
  vim.cmd.Pi("tree")
  holds("pi://input", "Explain")
  assert(t.screen():find("attached: moving.txt:2-3", 1, true))
  vim.api.nvim_buf_set_lines(vim.fn.bufnr("moving.txt"), 1, 3, true, {})
  t.press("<CR>")
  t.said("The attached lines were deleted")
  t.press("A it well<Esc>:Pi detach<CR>")
  t.choose("❯ Another")
  vim.cmd.Pi("tree")
  holds("pi://input", "Another\n\nExplain it well")
  t.press("ggdG")
end)

t.case("lines that come back after their file was closed and changed are found by their text", {
  { "Quote", { text = "Quoted.", expect = { contains = "lines 2-3\n```\nbeta\ngamma\n```" } } },
  { "Quote again", { text = "Found.", expect = { contains = "lines 4-5\n```\nbeta\ngamma\n```" } } },
}, function()
  t.new_session()
  t.edit("closed.txt", { "alpha", "beta", "gamma" })
  vim.cmd("2,3Pi attach")
  t.press("iQuote<CR><Esc>")
  t.shows("Quoted.")
  t.idle()
  vim.cmd("1wincmd w | silent hide edit moving.txt | bunload! closed.txt | wincmd p")
  vim.fn.writefile({ "new", "newer", "alpha", "beta", "gamma" }, "closed.txt")
  t.choose("❯ Quote")
  vim.cmd.Pi("tree")
  holds("pi://input", "Quote")
  t.press("A again<CR><Esc>")
  t.shows("● Attached closed.txt:4-5")
  t.shows("Found.")
  t.idle()
end)

t.case("@ attaches files and images, and the model is told where the user is", {
  { "Look at", { text = "Looked.", expect = { contains = { "spaced out", "here.txt", "line 2" }, lacks = "unseen" } } },
}, function()
  t.new_session()
  local dot = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
  vim.fn.writefile(vim.base64.decode(dot), "dot.png")
  vim.fn.writefile({ "spaced out" }, "a b.txt")
  vim.fn.writefile({ "unseen", "seen" }, "part.txt")
  t.edit("here.txt", { "one", "two" })
  vim.cmd("normal! G")
  t.press('iLook at @"a b.txt", @part.txt:2 and @dot.png. Not @nobody<CR><Esc>')
  t.shows("Looked.")
  t.idle()
  local attached = vim.tbl_filter(function(line) return line:find("^● ") end, t.conversation())
  t.equal(attached, { "● Attached a b.txt", "● Attached part.txt:2", "● Attached dot.png" })
end)

t.case("code has colours, a written file has its diff, and places open", {
  { "Write up", t.call("write", { path = "poem.txt", content = "one\ntwo\nthree\n" }) },
  { "poem.txt", "See poem.txt:2, or [the end](poem.txt#L3).\n```python\ndef f(): pass\n```\nAfter." },
}, function()
  t.ask("Write up", "After.")
  t.shows("● Write poem.txt\n│ @@ -0,0 +1,3 @@\n│ +one")
  in_chat("def f", "")
  t.equal(vim.fn.synIDattr(vim.fn.synID(vim.fn.line("."), 1, 1), "name"), "pythonStatement")
  t.equal(vim.fn.synstack(vim.fn.line(".") + 2, 1), {})
  in_chat("poem.txt:2", "<CR>")
  t.equal(place(), "poem.txt:2")
  in_chat("the end", "gf")
  t.equal(place(), "poem.txt:3")
  in_chat("+two", "<CR>")
  t.equal(place(), "poem.txt:2")
end)

t.case("a restore lists its files, leaves one out, and is undone with the conversation", {
  { "Two files", t.together(t.replace("poem.txt", "two", "2"), t.call("write", { path = "new.txt", content = "n" })) },
  { "new.txt", "Both done." },
}, function()
  t.ask("Two files", "Changed 2 files")
  t.press("gD")
  t.wait("the diff", function() return t.text("%"):find("%+n\n.*%+one\n%+2\n%+three") ~= nil end)
  vim.cmd.normal("G\r")
  t.equal({ place(), vim.fn.tabpagenr() }, { "poem.txt:3", 1 })
  vim.cmd.tabonly()
  t.go_back("❯ Two files")
  t.equal(t.lines("%"), { "[x] delete new.txt", "[x] restore poem.txt" })
  vim.cmd.normal("x\r")
  t.shows("Restored: poem.txt")
  t.equal({ t.text("poem.txt"), vim.fn.filereadable("new.txt") }, { "one\ntwo\nthree", 1 })
  t.equal(t.text("pi://input"), "Two files")
  vim.cmd.Pi("undo")
  t.shows("Both done.\n\n· Restored: poem.txt")
  t.equal({ t.text("poem.txt"), t.text("pi://input") }, { "one\n2\nthree", "" })
end)

t.case("a forced restore over unsaved text holds after a save, and the text can be had back", {}, function()
  vim.cmd("1wincmd w | silent hide edit new.txt | call setline(1, 'my new')")
  vim.cmd("silent hide edit poem.txt | call setline(1, 'mine')")
  t.go_back("❯ Two files")
  assert(t.text("%"):find("^%[ %] delete new.txt: .*\n%[ %] restore poem.txt: "), t.text("%"))
  vim.cmd.normal("a\r")
  t.shows("Restored: new.txt, poem.txt\n· :Pi undo")
  t.equal({ t.text("poem.txt"), t.text("new.txt") }, { "one\ntwo\nthree", "" })
  vim.api.nvim_buf_call(vim.fn.bufnr("poem.txt"), function() vim.cmd("silent write") end)
  t.equal(vim.fn.readfile("poem.txt"), { "one", "two", "three" })
  t.choose("Back them up")
  vim.cmd.Pi("undo")
  t.shows("Both done.")
  t.equal({ t.text("poem.txt"), t.text("new.txt") }, { "mine\n2\nthree", "my new" })
  vim.cmd("silent bwipeout! new.txt")
end)

local COLOURED = [[printf '\033[31mred%s\033[0m\n1%%\r99%%\n' 1; tail -f /dev/null]]
t.case("a running call has a clock and clean output, and can be stopped, or made a job", {
  { "Hang", t.call("bash", { command = COLOURED }) },
  { "red1", t.call("bash", { command = COLOURED:gsub(" 1;", " 2;") }) },
  { "red2", "It runs on." },
}, function()
  t.new_session()
  vim.cmd.Pi("ask Hang")
  t.wait("the clock", function() return t.screen():find("│ red1 .*│ 99%% .* [1-9]%d* s  gK: stop") ~= nil end)
  t.press("gK")
  t.wait("the next call", function() return t.screen():find("│ red2 ") ~= nil end)
  t.press("gb")
  t.shows("It runs on.")
  t.idle()
  t.wait("the job", function() return t.text("pi://board"):find("^job%d+: printf") ~= nil end)
  t.choose("job", "Show")
  vim.cmd.Pi("jobs")
  holds("%", "red2\n99%\n")
  vim.cmd.normal("q")
  t.choose("job", "Stop")
  vim.cmd.Pi("jobs")
  t.wait("the board to go", function() return vim.fn.bufwinid("pi://board") == -1 end)
end)

local STEPS = { { content = "Dig", status = "completed" }, { content = "Sow", status = "in_progress" } }
t.case("the plan is in view, and a child's steps are folded under its call", {
  { "Garden", t.together(t.call("todo", { steps = STEPS }), t.call("agent", { task = "Survey the plot" })) },
  { "Survey the plot", t.call("read", { path = "here.txt" }) },
  { "one\ntwo", "It is flat." },
  { "It is flat.", "Surveyed." },
}, function()
  t.new_session()
  t.ask("Garden", "Surveyed.")
  t.wait("the plan", function() return t.screen():find("%[x%] Dig.*%[>%] Sow.*Plan: 1 of 2 done") ~= nil end)
  assert(t.text("pi://chat"):find("Survey the plot\n│ [^\n]*Read here.txt.*│ It is flat."))
  in_chat("Read here.txt", "")
  assert(vim.fn.foldclosed(".") > 0)
  vim.cmd.normal("\r")
  t.equal(vim.fn.foldclosed("."), -1)
end)

local function attempt(prompt, content)
  return { prompt, t.call("write", { path = "tried.txt", content = content }) }
end

t.case("attempts ask in turn, and are compared, applied, undone and discarded", {
  attempt("Try it", "short\n"),
  attempt("Try it", "long\nlonger\n"),
  attempt("Try anew", "anew\n"),
  attempt("Try checked", "good\n"),
  { "tried.txt", { text = "Tried.", ["repeat"] = true } },
}, function()
  t.new_session()
  vim.cmd.Pi("permissions ask")
  t.press("iTry it<Esc>:Pi attempts 2<CR>")
  t.status("needs approval")
  assert(t.screen():find("gy: allow"))
  t.answer("gy")
  t.answer("gy")
  t.shows("Nothing is applied yet")
  t.wait("the rows", function() return t.text("pi://board"):find("finished · 1 file +2 -0", 1, true) ~= nil end)
  vim.cmd.Pi("compare")
  t.wait("both diffs", function() return vim.fn.tabpagenr() == 2 and vim.fn.winnr("$") == 2 end)
  assert(t.screen():find("+short") and t.screen():find("+longer"))
  t.choose("+2 -0")
  vim.cmd.Pi("apply")
  t.shows("Applied attempt")
  t.equal({ vim.fn.readfile("tried.txt"), vim.fn.tabpagenr("$") }, { { "long", "longer" }, 1 })
  vim.cmd.Pi("undo")
  t.shows("Restored: tried.txt")
  t.equal(vim.fn.filereadable("tried.txt"), 0)

  t.new_session()
  vim.cmd.Pi("permissions auto")
  t.press("iTry anew<Esc>:Pi attempts 1<CR>")
  t.shows("Nothing is applied yet")
  t.choose("Discard")
  vim.cmd.Pi("discard")
  t.shows("The attempts were discarded.")
  t.press("iTry checked<Esc>:Pi attempts 1 grep good tried.txt<CR>")
  t.shows("Attempt 1 was applied.")
  t.equal(vim.fn.readfile("tried.txt"), { "good" })
end)

t.case("a long session opens at its end, and its earlier messages can be shown", {}, function()
  local stamp = "2026-01-01T00:00:00.000Z"
  local entries = { { type = "session", version = 3, id = "long", timestamp = stamp, cwd = vim.fn.getcwd() } }
  for number = 1, 210 do
    table.insert(entries, {
      type = "message",
      id = "m" .. number,
      parentId = number > 1 and "m" .. number - 1 or vim.NIL,
      timestamp = stamp,
      message = { role = "user", content = "Note " .. number .. ".", timestamp = 0 },
    })
  end
  vim.fn.writefile(vim.tbl_map(vim.json.encode, entries), "long.jsonl")
  require("pi.session").switch("session/import", { path = "long.jsonl" })
  t.shows("run :Pi earlier\n\n❯ Note 11.")
  vim.cmd.Pi("earlier")
  t.shows("❯ Note 1.")
end)

t.case("an untrusted project is named, and can be trusted", {}, function()
  t.new_session()
  vim.fn.mkdir(".pi")
  vim.fn.writefile({ '{"defaultTools": ["-ask"]}' }, ".pi/settings.json")
  vim.cmd.Pi("reload")
  t.shows("run :Pi trust")
  t.choose("Trust it")
  vim.cmd.Pi("trust")
  t.wait("the warning to go", function() return not t.text("pi://chat"):find(":Pi trust") end)
  vim.fn.delete(".pi", "rf")
end)
