# pi itself, to compare `--mode rpc` and the session files with. It needs node 22.19 or later.
conda_package node 'nodejs>=22.19'
PATH="$tools/node/bin:$PATH" npm_package pi @earendil-works/pi-coding-agent@1.10.0
export REAL_PI="'$tools/node/bin/node' '$tools/pi/node_modules/.bin/pi'"
