import assert from "node:assert/strict";
import { EventEmitter, once } from "node:events";
import { test } from "node:test";
import type { Row } from "../src/outline.js";
import { Rows } from "../src/rows.js";

const listOf = (...ids: string[]) => ids.map((id) => ({ node: { id } }) as Row);

/** Rows whose fetches last until `server` emits "rows" or "error". */
function gated() {
  const server = new EventEmitter();
  const counts = { fetches: 0, redraws: 0 };
  const rows = new Rows(
    async () => {
      counts.fetches++;
      return (await once(server, "rows"))[0] as Row[];
    },
    () => counts.redraws++,
  );
  const refreshWith = (event: string, value: unknown) => {
    const done = rows.refresh();
    server.emit(event, value);
    return done;
  };
  return { server, counts, rows, refreshWith };
}

test("the old rows stand until the new ones are here", async () => {
  const { server, counts, rows, refreshWith } = gated();
  await refreshWith("rows", listOf("a"));
  const done = rows.refresh();
  assert.deepEqual([rows.shown, counts.redraws], [listOf("a"), 1]);
  server.emit("rows", listOf("a", "b"));
  await done;
  assert.deepEqual([rows.shown, counts.redraws], [listOf("a", "b"), 2]);
});

test("the same rows are not redrawn", async () => {
  const { counts, refreshWith } = gated();
  await refreshWith("rows", listOf("a"));
  await refreshWith("rows", listOf("a"));
  assert.deepEqual(counts, { fetches: 2, redraws: 1 });
});

test("changes during a fetch share one more", async () => {
  const answers = [listOf("a"), listOf("a", "b")];
  const rows = new Rows(
    () => Promise.resolve(answers.shift() ?? listOf("one fetch too many")),
    () => undefined,
  );
  await Promise.all([rows.refresh(), rows.refresh(), rows.refresh()]);
  assert.deepEqual(rows.shown, listOf("a", "b"));
});

test("a failed fetch empties the tree, and the next one fills it", async () => {
  const { rows, refreshWith } = gated();
  await refreshWith("rows", listOf("a"));
  await refreshWith("error", new Error("The server is gone."));
  assert.deepEqual(rows.shown, []);
  await refreshWith("rows", listOf("a"));
  assert.deepEqual(rows.shown, listOf("a"));
});
