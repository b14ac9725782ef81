import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { test } from "node:test";
import { LiveView, type View } from "pi-rpc-client";
import { project } from "./server.js";

function built(name: string): Promise<string> {
  return readFile(new URL(`../dist/${name}`, import.meta.url), "utf8");
}

/** The keys of one of the generated tables of methods. */
async function typed(table: string): Promise<string[]> {
  const body = (await built("protocol.d.ts")).split(`interface ${table} {`)[1]?.split("\n}")[0];
  return [...(body ?? "").matchAll(/^ {4}"?([\w$./]+)"?: \{/gm)].map((found) => found[1] ?? "");
}

test("every method of the server is typed, and every one of its own is handled", async (t) => {
  const client = await (await project(t)).start();
  const document = await client.request("rpc.discover", {});
  const names = (methods: object[]) => methods.map((each) => (each as { name: string }).name);
  const own = [...(await typed("Requests")), ...(await typed("Notifications"))];
  assert.deepEqual(own.sort(), names(document.methods).sort());
  const source = (await built("client.js")) + (await built("connection.js"));
  const unhandled = names(document["x-client-methods"]).filter((it) => !source.includes(`"${it}"`));
  assert.deepEqual(unhandled, ["$/cancelRequest"]); // vscode-jsonrpc turns it into a token.
});

test("a run's result has its typed answer", async (t) => {
  const client = await (await project(t, ["7"])).start();
  const run = await client.prompt({ text: "Count", outputSchema: { type: "integer" } });
  assert.equal((await run.result).output, 7);
});

test("a shipped transcript stands in for the server", async (t) => {
  const { start } = await project(t);
  const client = await start({
    args: ["replay", "approval-allows-and-denies"],
    initialize: { initializationOptions: { mute: ["turn_start"], handBack: true } },
    approve: ({ toolName }) =>
      toolName === "bash" ? { decision: "deny", reason: "Keep it." } : { decision: "allow" },
  });
  let view: View | undefined;
  await new LiveView(client, {
    onView: (next) => (view = next),
    onError: assert.ifError,
  }).refresh();
  const { text } = await (await client.prompt("Tidy up.")).result;
  await client.request("session/state", {});
  await client.close();
  assert.equal(text, "I kept it.");
  assert.deepEqual(
    view?.items.map((item) => item.kind),
    ["user", "tool", "tool", "text"],
  );
  assert.equal((await client.exited).exitCode, 0);
});
