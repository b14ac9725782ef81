// Writes src/protocol.ts from the server's OpenRPC document.
import { readFile, writeFile } from "node:fs/promises";
import { compile } from "json-schema-to-typescript";

const source = new URL("../../../protocol/openrpc.json", import.meta.url);

function withTypeNames(_key, value) {
  const description = value?.description;
  // Left to follow references, the generator makes numbered copies of their targets.
  if (value?.$ref) return { description, tsType: value.$ref.split("/").at(-1) };
  // It also takes a schema that allows anything for one of an object.
  const allowsAnything = typeof description === "string" && Object.keys(value).length === 1;
  return allowsAnything ? { description, tsType: "unknown" } : value;
}

function object(properties, required = Object.keys(properties)) {
  return { type: "object", properties, required };
}

function signature({ summary, params, result }) {
  const fields = params.map(({ name, schema, description }) => [name, { ...schema, description }]);
  const required = params.filter((param) => param.required).map((param) => param.name);
  const parts = { params: object(Object.fromEntries(fields), required) };
  return { description: summary, ...object(result ? { ...parts, result: result.schema } : parts) };
}

function table(methods) {
  return object(Object.fromEntries(methods.map((method) => [method.name, signature(method)])));
}

const document = JSON.parse(await readFile(source, "utf8"), withTypeNames);
const isRequest = (method) => "result" in method;
const schemas = {
  Requests: table(document.methods.filter(isRequest)),
  Notifications: table(document.methods.filter((method) => !isRequest(method))),
  ClientRequests: table(document["x-client-methods"].filter(isRequest)),
  Errors: object(document["x-error-data"]),
  ...document.components.schemas,
};
const options = { additionalProperties: false, ignoreMinAndMaxItems: true, bannerComment: "" };
const types = await Promise.all(
  Object.entries(schemas).map(([title, schema]) => compile({ ...schema, title }, title, options)),
);
const banner = "// Generated from protocol/openrpc.json by scripts/generate.js.\n";
await writeFile(new URL("../src/protocol.ts", import.meta.url), [banner, ...types].join("\n"));
