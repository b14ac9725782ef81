cd clients/typescript
npm ci --ignore-scripts
npm run build
npm run lint
npm test
