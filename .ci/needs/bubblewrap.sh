# bubblewrap, for the sandbox.
if ! command -v bwrap >/dev/null; then
    if [ "$(id -u)" != 0 ]; then
        echo "Install bubblewrap first." >&2
        exit 1
    fi
    debian_package bubblewrap
fi
