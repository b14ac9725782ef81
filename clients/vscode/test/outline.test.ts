import assert from "node:assert/strict";
import { test } from "node:test";
import { outline, type Row } from "../src/outline.js";

const ROLES: Record<string, string> = { u: "user", a: "assistant", t: "toolResult" };

/** `u1 a1<u1` is a prompt and its reply. `*` marks the current row, and brackets hold a branch. */
function draw(entries: string, leafId: string | null): string {
  const nodes = entries.split(" ").map((entry) => {
    const [id = "", parentId = null] = entry.split("<");
    return { id, parentId, type: "message", role: ROLES[id.charAt(0)], preview: "", timestamp: "" };
  });
  const text = ({ node, current, aside, children }: Row): string =>
    aside ? `(${[node.id, ...children.map(text)].join(" ")})` : node.id + (current ? "*" : "");
  return outline({ nodes, leafId }).map(text).join(" ");
}

for (const [claim, entries, leafId, expected] of [
  ["a line is flat, without its tool calls", "u1 a1<u1 t1<a1 a2<t1", "a2", "u1 a2*"],
  ["a branch that was left is folded", "u1 a1<u1 u2<a1 a2<u2 u3<a1", "u3", "u1 a1 (u2 a2) u3*"],
  ["so is what follows the leaf", "u1 a1<u1 u2<a1 a2<u2", "a1", "u1 a1* (u2 a2)"],
  ["a hidden leaf marks its ancestor", "u1 x1<u1", "x1", "u1*"],
  ["before the start, all is folded", "u1 a1<u1", null, "(u1 a1)"],
] as const) {
  test(claim, () => assert.equal(draw(entries, leafId), expected));
}
