# Emacs 28 or later. Debian's is far smaller than conda-forge's, but needs root.
if ! command -v emacs >/dev/null; then
    if [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null; then
        debian_package emacs-nox
    else
        conda_package emacs emacs
        export PATH="$PATH:$tools/emacs/bin"
    fi
fi
