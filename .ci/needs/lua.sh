# luacheck, for the Neovim plugin.
if ! command -v luacheck >/dev/null; then
    if [ "$(id -u)" != 0 ]; then
        echo "Install luacheck first. Debian's package is lua-check." >&2
        exit 1
    fi
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends lua-check >/dev/null
fi
