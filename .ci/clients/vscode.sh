# The extension bundles the TypeScript client, so that must be built.
[ -d clients/typescript/dist ] || (cd clients/typescript && npm ci --ignore-scripts && npm run build)
cd clients/vscode
npm ci --ignore-scripts
npm run lint
npm run package
npm test
