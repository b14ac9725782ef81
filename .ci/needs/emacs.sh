# Emacs 28 or later. Debian's is far smaller than conda-forge's, but needs root.
if ! command -v emacs >/dev/null; then
    if [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null; then
        apt-get update -qq
        DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends emacs-nox >/dev/null
    else
        conda_package emacs emacs
        export PATH="$PATH:$tools/emacs/bin"
    fi
fi
