if vim.g.loaded_pi then
  return
end
vim.g.loaded_pi = true

vim.api.nvim_create_user_command("Pi", function(call)
  if vim.fn.has("nvim-0.11") == 0 then
    return vim.notify(":Pi needs Neovim 0.11 or later.", vim.log.levels.ERROR)
  end
  require("pi.command").run(call)
end, {
  desc = "Talk to the pi-rpc coding agent",
  nargs = "*",
  range = true,
  complete = function(lead, line) return require("pi.command").complete(lead, line) end,
})
