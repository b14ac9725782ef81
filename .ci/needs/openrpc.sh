# OpenRPC's meta-schema, which is published only as an npm package.
npm_package openrpc @open-rpc/meta-schema@1.14.9
