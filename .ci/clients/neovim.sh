# Lints the Neovim plugin, and tests it against the real server.
cd clients/neovim
luacheck --quiet --no-color .

home=$(mktemp -d)
trap 'rm -rf "$home"' EXIT
# An empty environment, so that no key or setting of the user's is found.
env -i PATH="$PATH" HOME="$home" TMPDIR="$home" LANG=C.UTF-8 nvim --clean --headless -l tests/run.lua
