import assert from "node:assert/strict";
import { EventEmitter, once } from "node:events";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { test } from "node:test";
import { pathToFileURL } from "node:url";
import { LiveView, type Item, type View } from "pi-rpc-client";
import { viewOf } from "pi-rpc-client/view";
import { call, endless, project } from "./server.js";

function outline(items: readonly Item[]): string[] {
  return items.map((item) =>
    item.kind === "tool" ? `${item.status}: ${item.title}` : `${item.kind}: ${item.text}`,
  );
}

test("a live view", async (t) => {
  const { cwd, start } = await project(t, [
    { thinking: "Hmm", text: "Looking.", ...call("bash", { command: "echo hi" }) },
    call("bash", { command: "exit 1" }),
    "Done.",
    endless("So far"),
    { error: { status: 400, message: "No good" } },
    call("bash", { command: "yes 123456789 | head -c 10000000" }),
    { text: Array<string>(20_000).fill("word ") },
    "Seen.",
  ]);
  const client = await start({ initialize: { initializationOptions: { coalesceMs: 0 } } });
  const changes = new EventEmitter();
  let view!: View;
  let longestOutput = 0;
  const live = new LiveView(client, {
    onView(next) {
      view = next;
      const last = next.items.at(-1);
      if (last?.kind === "tool") longestOutput = Math.max(longestOutput, last.output.length);
      changes.emit("view");
    },
    onError: (error) => changes.emit("error", error),
  });
  await live.refresh();
  const until = async (holds: () => unknown) => {
    while (!holds()) await once(changes, "view");
  };
  const snapshot = async () => viewOf(await client.request("session/snapshot", {}));
  const say = async (text: string) => (await client.prompt(text)).result;

  await t.test("is what a snapshot would give", async () => {
    await say("Look");
    assert.deepEqual(outline(view.items), [
      "user: Look",
      "thinking: Hmm",
      "text: Looking.",
      "done: echo hi",
      "failed: exit 1",
      "text: Done.",
    ]);
    const { items, state } = await snapshot();
    assert.deepEqual([view.items, view.state.leafId], [items, state.leafId]);
    assert.deepEqual(view.state.contextUsage, state.contextUsage);
  });

  await t.test("has the reply so far, and leaves older items alone", async () => {
    const [first] = view.items;
    const run = await client.prompt("More");
    await until(() => outline(view.reply)[0] === "text: So far");
    await run.steer("Wait");
    await until(() => view.state.queue[0]?.text === "Wait");
    assert.deepEqual(view.reply, (await snapshot()).reply);
    await client.request("session/abort", {});
    await run.result;
    assert.deepEqual(outline(view.items).slice(-2), ["text: So far", "notice: Stopped."]);
    assert.deepEqual([view.reply, view.state.phase], [[], "idle"]);
    assert.equal(view.items[0], first);
  });

  await t.test("follows a branch, and shows a failure once", async () => {
    await client.request("session/branch", { toStart: true });
    await until(() => !view.items.length);
    await say("Fail");
    assert.match(outline(view.items).join("\n"), /^user: Fail\nnotice: .*No good.*$/);
  });

  await t.test("follows a switch, and takes 10 MB of output and 20,000 deltas", async () => {
    await client.request("session/new", {});
    await until(() => !view.items.length);
    await say("Flood");
    assert.deepEqual(view.items.at(-1), { kind: "text", text: "word ".repeat(20_000) });
    assert.ok(view.seq > 20_000);
    assert.ok(longestOutput > 0 && longestOutput <= 65_536);
  });

  await t.test("tells an attachment from what was typed", async () => {
    const path = join(cwd, "a.txt");
    await writeFile(path, "alpha\n");
    await (
      await client.prompt({ attachments: [{ uri: pathToFileURL(path).href }] })
    ).result;
    const item = view.items.at(-2);
    assert.ok(item?.kind === "user");
    assert.deepEqual([item.text, item.attachments.map(({ title }) => title)], ["", ["a.txt"]]);
  });

  await t.test("follows a return to a session that was kept open", async () => {
    const { sessionId: session } = view.state;
    await client.request("session/new", { keepOpen: true });
    await until(() => view.state.sessionId !== session);
    await client.request("session/resume", { session });
    await until(() => view.state.sessionId === session);
  });
  live.stop();
});
