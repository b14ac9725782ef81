# acpx, an ACP client that needs Node 22, and ACP's schema, which is published in its npm SDK.
conda_package pi-node 'nodejs>=22.19'
PATH="$tools/pi-node/bin:$PATH" npm_package acp acpx@0.19.1 @agentclientprotocol/sdk@2.12.1
export ACP_NODE="$tools/pi-node/bin/node" ACP_PACKAGES="$tools/acp/node_modules"
