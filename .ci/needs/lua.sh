# luacheck, for the Neovim plugin.
if ! command -v luacheck >/dev/null; then
    if [ "$(id -u)" != 0 ]; then
        echo "Install luacheck first. Debian's package is lua-check." >&2
        exit 1
    fi
    debian_package lua-check
fi
