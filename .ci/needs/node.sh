# Node 20.19 or later, for the TypeScript and VS Code clients and their linter.
if ! node -e 'const [a, b] = process.versions.node.split("."); process.exit(a * 100 + +b < 2019 ? 1 : 0)'; then
    conda_package node 'nodejs>=22.19'
    export PATH="$tools/node/bin:$PATH"
fi
