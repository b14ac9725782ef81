-- Attaches the server, whose command is this script's arguments, with stock `vim.lsp.start`.
local seen = { results = {} }

local function wait_for(condition)
  assert(vim.wait(30000, condition, 5), "timed out")
end

local function lines(buffer)
  return vim.api.nvim_buf_get_lines(buffer, 0, -1, true)
end

--- A script is one undo step unless it says otherwise.
local function end_undo_step()
  vim.cmd("let &undolevels = &undolevels")
end

local before_next_edit

local function open(name)
  vim.cmd.edit(name)
  local client = vim.lsp.get_client_by_id(vim.lsp.start({
    name = "pi-rpc",
    cmd = { unpack(arg) },
    root_dir = vim.fn.getcwd(),
    init_options = { save = true, diagnostics = true },
    handlers = {
      ["session/event"] = function(_, params)
        if params.event.type == "tool_execution_end" then
          table.insert(seen.results, params.event.result.content[1].text)
        end
      end,
      ["client/save"] = function(_, params)
        vim.api.nvim_buf_call(vim.uri_to_bufnr(params.uri), function() vim.cmd("silent update") end)
        return vim.empty_dict()
      end,
      ["client/diagnostics"] = function(_, params)
        local found = {}
        for index, line in ipairs(lines(vim.uri_to_bufnr(params.uri))) do
          local at = { line = index - 1, character = 0 }
          if line:find("oops") then
            table.insert(found, { range = { start = at, ["end"] = at }, message = "No oops" })
          end
        end
        return { diagnostics = found }
      end,
      ["workspace/applyEdit"] = function(...)
        if before_next_edit then
          before_next_edit()
          before_next_edit = nil
        end
        return vim.lsp.handlers["workspace/applyEdit"](...)
      end,
    },
  }))
  wait_for(function() return client.initialized end)
  return client
end

local function prompt(client, params)
  params.wait = true
  -- Given no buffer, it first sends the changes that it holds back, for all of them.
  local answer = assert(client:request_sync("session/prompt", params, 30000))
  assert(answer.result and answer.result.outcome == "completed", vim.inspect(answer))
end

local client = open("unsaved.txt")
vim.api.nvim_buf_set_text(0, 1, 0, 1, 0, { "👍 typed " })
end_undo_step()
prompt(client, { text = "Edit", attachments = { { uri = vim.uri_from_bufnr(0) } } })
seen.edited = { lines = lines(0), modified = vim.bo.modified, format = vim.bo.fileformat }
vim.cmd("silent undo")
seen.undone = lines(0)

open("saved.txt")
prompt(client, { text = "Edit and save" })
seen.saved = { lines = lines(0), modified = vim.bo.modified }

open("raced.txt")
before_next_edit = function() vim.api.nvim_buf_set_text(0, 0, 0, 0, 0, { "typed " }) end
prompt(client, { text = "Edit while I type" })
seen.raced = lines(0)

client:stop()
wait_for(function() return vim.lsp.get_client_by_id(client.id) == nil end)
io.stdout:write(vim.json.encode(seen))
