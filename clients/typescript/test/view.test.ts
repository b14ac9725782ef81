import assert from "node:assert/strict";
import { EventEmitter, once } from "node:events";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { test } from "node:test";
import { pathToFileURL } from "node:url";
import { LiveView, type Item, type View } from "pi-rpc-client";
import { ended, viewOf, withEarlier } from "pi-rpc-client/view";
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

test("a live view of the work around a run", async (t) => {
  const on = (lastMessageContains: string, reply: object) => ({
    when: { lastMessageContains },
    ...reply,
  });
  const plan = [{ content: "Look around", status: "in_progress" }];
  const { start } = await project(t, [
    on("Delegate", call("agent", { name: "scout", task: "Count sheep" })),
    on("Count sheep", call("bash", { command: "echo baa" })),
    on("baa", { text: "One sheep." }),
    on("One sheep.", call("todo", { steps: plan })),
    call("bash", { command: "sleep 600", background: true }),
    call("bash", { command: "rm x" }),
    { error: { status: 400, message: "No good" } },
    "Better.",
  ]);
  const client = await start({ args: ["--tools", "+agent,+todo", "--deny", "bash(rm *)"] });
  const changes = new EventEmitter();
  let view!: View;
  let running: View | undefined;
  const live = new LiveView(client, {
    onView(next) {
      view = next;
      if (next.items.some((item) => item.kind === "tool" && item.child)) running ??= next;
      changes.emit("view");
    },
    onError: (error) => changes.emit("error", error),
  });
  await live.refresh();
  await (
    await client.prompt("Delegate")
  ).result;
  const firstCall = ({ items }: View) => items.find((item) => item.kind === "tool");

  await t.test("has a child's work under its call, also after a new snapshot", async () => {
    await live.refresh();
    assert.deepEqual(outline(firstCall(view)?.child?.items ?? []), [
      "user: Count sheep",
      "done: echo baa",
      "text: One sheep.",
    ]);
    assert.ok(!outline(view.items).includes("done: echo baa"));
  });

  await t.test("has the plan, the jobs and a denial", async () => {
    assert.deepEqual(view.state.plan, plan);
    assert.ok(outline(view.items).includes("denied: rm x"));
    assert.deepEqual(
      view.jobs.map(({ command }) => command),
      ["sleep 600"],
    );
    await client.request("jobs/stop", { jobId: "job1" });
    while (view.jobs.length) await once(changes, "view");
  });

  await t.test("leaves no call running once the server has gone", () => {
    assert.ok(running && firstCall(running)?.startedAt);
    assert.equal(firstCall(ended(running))?.status, "interrupted");
  });

  await t.test("knows of a failure until the retry", async () => {
    assert.equal(view.failed, true);
    await client.request("session/retry", { wait: true });
    assert.equal(view.failed, false);
  });

  await t.test("puts earlier pages in front", async () => {
    const snapshot = (limit: number) =>
      client.request("session/snapshot", { history: true, limit });
    let paged = viewOf(await snapshot(2));
    assert.ok(paged.earlier);
    while (paged.earlier) {
      const page = await client.request("session/history", { cursor: paged.earlier, limit: 2 });
      paged = withEarlier(paged, page);
    }
    assert.deepEqual(paged.items, viewOf(await snapshot(100)).items);
  });
  live.stop();
});
