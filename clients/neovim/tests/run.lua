-- The plugin against the real server. Run with `nvim --clean --headless -l tests/run.lua [FILE...]`.
local root = vim.fs.dirname(vim.fs.dirname(vim.fs.abspath(arg[0])))
vim.opt.runtimepath:prepend(root)
vim.cmd.runtime("plugin/pi.lua")
vim.o.swapfile, vim.o.showmode = false, false

local t = dofile(root .. "/tests/harness.lua")
t.root = root
for _, name in ipairs(#arg > 0 and arg or { "basics", "work", "typing" }) do
  t.load(("%s/tests/%s.lua"):format(root, name))
end
t.run()
