import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { mkdtempSync, readdirSync, renameSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test, type TestContext } from "node:test";
import { DraftStore } from "../src/draft-store.js";

function windows(t: TestContext) {
  const root = mkdtempSync(join(tmpdir(), "pi-rpc-"));
  t.after(() => rmSync(root, { recursive: true }));
  const open = (text?: string, project = "/project") => {
    const store = new DraftStore(root, project, (error) => assert.fail(String(error)));
    if (text) store.set("draft", text);
    return store;
  };
  return { root, open };
}

function taken(store: DraftStore, previous?: DraftStore): unknown[] {
  const texts: unknown[] = [];
  store.take(previous?.id, ({ draft }) => texts.push(draft));
  return texts;
}

test("two tabs that are reloaded each get their own draft", (t) => {
  const { open } = windows(t);
  const [first, second] = [open("one"), open("two")];
  second.close();
  assert.deepEqual(taken(open(), first), ["one"]);
  assert.deepEqual(taken(open(), second), ["two"]);
});

test("a new tab gets the drafts of closed and killed windows of its project, once", (t) => {
  const { root, open } = windows(t);
  open("still open");
  open("another project", "/other").close();
  open("closed").close();
  const { id } = open("killed");
  renameSync(join(root, `${id}.${process.pid}`), join(root, `${id}.${spawnSync("true").pid}`));
  assert.deepEqual(taken(open()).sort(), ["closed", "killed"]);
  assert.deepEqual(taken(open()), []);
});

test("a window that is going leaves no second copy, and one that goes on keeps its own", (t) => {
  const { root, open } = windows(t);
  const [old, next] = [open("text"), open()];
  taken(next, old);
  old.set("late", "on its way out");
  assert.deepEqual(readdirSync(root), [`${next.id}.${process.pid}`]);
  old.claim();
  assert.deepEqual(taken(open(), old), ["text"]);
});
