-- Syntax colours for fenced code. A language's syntax file is loaded when a fence first names it.
local M = {}

local ALIASES = { shell = "sh", console = "sh", ["c++"] = "cpp", golang = "go" }
-- Markdown has fences of its own, and the other syntax files are scripts that describe no language.
local LEFT_PLAIN = { "markdown", "pichat", "syntax", "nosyntax", "synload", "manual", "2html", "colortest", "hitest" }

local function filetype_of(language)
  for _, filetype in ipairs({ ALIASES[language] or language, vim.filetype.match({ filename = "a." .. language }) }) do
    if filetype:find("^[%w_]+$") and vim.api.nvim_get_runtime_file("syntax/" .. filetype .. ".vim", false)[1] then
      return filetype
    end
  end
end

local function include(language)
  local filetype = filetype_of(language)
  if not filetype or vim.list_contains(LEFT_PLAIN, filetype) then
    return
  end
  local cluster, keywords = "@piCode_" .. filetype, vim.bo.iskeyword
  vim.b.current_syntax = nil
  pcall(vim.cmd, ("silent syntax include %s syntax/%s.vim"):format(cluster, filetype))
  vim.b.current_syntax, vim.bo.iskeyword = "pichat", keywords
  vim.cmd(([[
    syntax case match
    syntax region piFence matchgroup=piNote start=/^\s*```%s\%%(\s.*\)\=$/ end=/^\s*```$/
      \ end=/^\ze[❯○●✗] / keepend contains=%s
    syntax sync clear
    syntax sync minlines=200 maxlines=200
  ]]):format(language, cluster))
end

--- Loads the languages that the fences in `lines` name. The last line may not be whole yet.
function M.notice(buffer, lines)
  for index = 1, #lines - 1 do
    local language = lines[index]:match("^%s*```([%w_+-]+)")
    local known = language and (vim.b[buffer].pi_languages or {})
    if known and not vim.list_contains(known, language) then
      vim.b[buffer].pi_languages = vim.list_extend(known, { language })
      if vim.b[buffer].current_syntax then
        vim.api.nvim_buf_call(buffer, function() include(language) end)
      end
    end
  end
end

--- Loads the current buffer's languages again, after its syntax was cleared.
function M.reload()
  vim.tbl_map(include, vim.b.pi_languages or {})
end

return M
