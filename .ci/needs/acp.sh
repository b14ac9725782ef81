# acpx, an ACP client that needs Node 22, and ACP's schema, which is published in its npm SDK.
conda_package node 'nodejs>=22.19'
PATH="$tools/node/bin:$PATH" npm_package acp acpx@0.19.1 @agentclientprotocol/sdk@2.12.1
export ACP_NODE="$tools/node/bin/node" ACP_PACKAGES="$tools/acp/node_modules"
