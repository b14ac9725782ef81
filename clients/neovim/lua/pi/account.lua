-- Signing in, and choosing a model.
local draw = require("pi.draw")
local panel = require("pi.panel")
local session = require("pi.session")
local status = require("pi.status")
local ui = require("pi.ui")

local M = {}

local METHODS = { apiKey = "give an API key", browser = "sign in with a browser" }
local SEARCH = {}

--- The provider whose sign-in waits for the browser.
local signing_in

function M.open_url(params)
  signing_in = params.provider
  draw.note(params.message .. "\n" .. params.url .. "\nIf the last page does not load, run :Pi login with its address.")
  vim.ui.open(params.url)
end

local function report(result, done)
  signing_in = nil
  panel.open()
  draw.note(result.message)
  session.request("session/state", nil, function(state)
    session.set_state(state)
    if done then
      done()
    elseif state.modelProblem then
      draw.problem(state.modelProblem)
    end
  end)
end

--- At its debug level, Neovim's LSP log would get the key, or the code in an address.
local function send_login(params, on_result, on_error)
  local level = vim.lsp.log.get_level()
  vim.lsp.log.set_level(vim.log.levels.OFF)
  session.request("auth/login", params, on_result, on_error)
  vim.lsp.log.set_level(level)
end

local function log_in(way, done)
  local params = { provider = way.provider }
  if way.method == "apiKey" then
    -- `vim.ui.input` would show the key, and keep it in the history.
    local typed, key = pcall(vim.fn.inputsecret, ("API key for %s: "):format(way.name))
    if not typed or vim.trim(key) == "" then
      return
    end
    params.apiKey = vim.trim(key)
  end
  send_login(params, function(result) report(result, done) end)
end

local function choose_way(wanted, done)
  session.request("auth/list", nil, function(result)
    local ways, needed = {}, vim.tbl_get(status, "state", "modelProblem", "provider")
    local exact = vim.tbl_filter(function(one) return one.provider == wanted end, result.providers)
    for _, provider in ipairs(#exact > 0 and exact or result.providers) do
      if (provider.provider .. " " .. provider.name):lower():find((wanted or ""):lower(), 1, true) then
        for _, method in ipairs(provider.methods) do
          local way = vim.tbl_extend("force", provider, { method = method })
          table.insert(ways, provider.provider == needed and 1 or #ways + 1, way)
        end
      end
    end
    if #ways == 1 then
      return log_in(ways[1], done)
    end
    ui.pick("Log in", ways, function(way)
      return ("%s: %s%s"):format(way.name, METHODS[way.method] or way.method, way.authenticated and " (set up)" or "")
    end, function(way) log_in(way, done) end)
  end)
end

--- `text` is part of a provider's name, or the address at which the browser ended.
function M.login(text)
  if not (text and text:find("^https?://")) then
    choose_way(text)
  elseif signing_in then
    send_login({ provider = signing_in, redirectUrl = text }, nil, function(problem)
      -- The sign-in itself reports how it ended.
      return vim.tbl_get(problem, "data", "name") ~= "AuthRequired" and session.fail(problem)
    end)
  else
    ui.warn("No sign-in waits for an address. Run :Pi login")
  end
end

function M.logout()
  session.request("auth/list", nil, function(result)
    local stored = vim.tbl_filter(function(provider)
      return provider.source == "signIn" or provider.source == "storedKey"
    end, result.providers)
    ui.pick("Log out", stored, function(provider) return provider.name end, function(provider)
      session.request("auth/logout", { provider = provider.provider }, report)
    end)
  end)
end

local function name(model)
  return model.provider .. "/" .. model.id
end

local function label(model)
  if model == SEARCH then
    return "Search all models…"
  end
  local price = model.cost and ("  $%g in, $%g out"):format(model.cost.input, model.cost.output) or ""
  return name(model) .. (model.available and "" or " (needs a login)") .. price
end

local function use(model)
  session.request("session/setModel", { model = name(model), saveDefault = true }, function(state)
    session.set_state(state)
    ui.say("Using " .. name(model))
  end)
end

--- Offers the usable models, or with `query` all in the catalogue that match.
function M.model(query)
  session.request("models/list", { query = query }, function(result)
    local models = vim.tbl_filter(function(model) return model.available end, result.models)
    vim.list_extend(models, vim.tbl_filter(function(model) return query and not model.available end, result.models))
    table.insert(models, SEARCH)
    ui.pick("Use a model", models, label, function(model)
      if model == SEARCH then
        vim.ui.input({ prompt = "Words in the model's name: " }, function(words) return words and M.model(words) end)
      elseif model.available then
        use(model)
      else
        choose_way(model.provider, function() use(model) end)
      end
    end)
  end)
end

return M
