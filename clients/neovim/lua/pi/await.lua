--- For handlers of the server's requests, which Neovim runs in coroutines.
--- Calls `start(done)`, and returns what `done` is first given. The editor runs meanwhile.
return function(start)
  local thread, finished = coroutine.running(), false
  start(function(value)
    if not finished then
      finished = true
      vim.schedule(function() assert(coroutine.resume(thread, value)) end)
    end
  end)
  return coroutine.yield()
end
