# VS Code as a server, and a browser to show it in.
conda_package code-server code-server=4.114.0
if ! command -v chromium >/dev/null; then
    debian_package chromium
fi
export CODE_SERVER="$tools/code-server/bin/code-server" CHROMIUM="$(command -v chromium)"
