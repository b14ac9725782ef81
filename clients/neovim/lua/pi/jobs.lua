-- Stepping in on a running call, and the background jobs.
local draw = require("pi.draw")
local links = require("pi.links")
local scratch = require("pi.scratch")
local session = require("pi.session")
local ui = require("pi.ui")

local M = {}

local OUTPUT_BYTES = 200000

local function act_on_call(method, prompt, tools)
  local function act(call) session.request(method, { toolCallId = call.id }) end
  local calls = draw.running(tools)
  if #calls == 1 then
    act(calls[1])
  else
    ui.pick(prompt, calls, function(call) return call.title end, act)
  end
end

function M.kill()
  act_on_call("jobs/stopCall", "Stop a call", { "bash", "agent" })
end

function M.background()
  act_on_call("jobs/backgroundCall", "Move a command to the background", { "bash" })
end

local function show_output(job)
  local read, bytes = pcall(vim.fn.readblob, job.outputPath, -OUTPUT_BYTES)
  if not read then
    return ui.warn("The output of " .. job.jobId .. " was not saved.")
  end
  local buffer = scratch.view("text", scratch.lines(scratch.plain(bytes)))
  vim.cmd("tab sbuffer " .. buffer .. " | $")
  vim.wo[0][0].winbar = " " .. scratch.literal(job.jobId .. ": " .. job.command)
  links.map_keys(buffer)
  vim.keymap.set("n", "q", "<Cmd>close<CR>", { buffer = buffer })
end

function M.list()
  session.request("jobs/list", nil, function(result)
    ui.pick("Jobs", result.jobs, function(job)
      return ("%s  %s  %s"):format(job.jobId, ui.since(job.startedAt), job.command)
    end, function(job)
      ui.pick(job.jobId, { "Show its output", "Stop it" }, tostring, function(choice)
        if choice == "Stop it" then
          session.request("jobs/stop", { jobId = job.jobId })
        else
          show_output(job)
        end
      end)
    end)
  end)
end

return M
