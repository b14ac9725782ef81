# MCP's reference servers.
conda_package node 'nodejs>=22.19'
PATH="$tools/node/bin:$PATH" npm_package mcp \
    @modelcontextprotocol/server-everything@2026.8.31 @modelcontextprotocol/server-filesystem@2026.8.31
export MCP_NODE="$tools/node/bin/node" MCP_SERVERS="$tools/mcp/node_modules/@modelcontextprotocol"
