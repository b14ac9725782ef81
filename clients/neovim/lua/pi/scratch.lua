-- Buffers for text that nobody has vetted.
local M = {}

--- A buffer with no file, in which a modeline is only text.
function M.create(filetype, name)
  local buffer = vim.api.nvim_create_buf(false, true)
  vim.bo[buffer].modeline = false
  if name then
    -- `:bdelete` unloads a buffer and leaves its name taken.
    pcall(vim.api.nvim_buf_delete, vim.fn.bufnr("^" .. name .. "$"), { force = true })
    vim.api.nvim_buf_set_name(buffer, name)
  end
  vim.bo[buffer].filetype = filetype
  return buffer
end

--- A read-only buffer of `lines` that goes when its window does.
function M.view(filetype, lines)
  local buffer = M.create(filetype)
  vim.api.nvim_buf_set_lines(buffer, 0, -1, true, lines)
  vim.bo[buffer].modifiable = false
  vim.bo[buffer].bufhidden = "wipe"
  return buffer
end

function M.lines(text)
  return vim.split(text, "\r?\n")
end

--- `text` on one line, with nothing in it that cannot be printed.
function M.label(text)
  return vim.fn.strtrans((text:gsub("[%z\t\r\n]+", " ")))
end

--- `text`, cut to `width` cells.
function M.fit(text, width)
  if vim.api.nvim_strwidth(text) <= width then
    return text
  end
  local cut = vim.fn.strcharpart(text, 0, width - 1)
  while cut ~= "" and vim.api.nvim_strwidth(cut) >= width do
    cut = vim.fn.strcharpart(cut, 0, vim.fn.strchars(cut) - 1)
  end
  return cut .. "…"
end

--- A command's output without its escape codes, and with only the last state of a redrawn line.
function M.plain(output)
  local text = output:gsub("\27%][^\7\27\n]*\7?", ""):gsub("\27%[[0-?]*[ -/]*[@-~]?", ""):gsub("\27[ -/]*[0-~]?", "")
  local lines = vim.tbl_map(function(line)
    return line:reverse():match("^\r*([^\r]*)"):reverse()
  end, vim.split(text, "\n", { plain = true }))
  return table.concat(lines, "\n")
end

--- `text` as a 'winbar' that shows it and evaluates nothing.
function M.literal(text)
  return (vim.fn.strcharpart(M.label(text), 0, 200):gsub("%%", "%%%%"))
end

return M
