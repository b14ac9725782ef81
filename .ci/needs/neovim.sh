# Neovim 0.11 or later, for its stock LSP client.
if ! nvim --clean --headless -c 'execute has("nvim-0.11") ? "quit" : "cquit"' 2>/dev/null; then
    conda_package nvim nvim
    export PATH="$tools/nvim/bin:$PATH"
fi
