import assert from "node:assert/strict";
import { test } from "node:test";
import { sidesOf } from "../src/sides.js";

const patch = (hunks: string) => `--- a/f\n+++ b/f\n${hunks}`;
const EDIT = patch("@@ -1,2 +1,2 @@\n kept\n-old\n+new\n");

test("a patch is taken out of the file's present text, around the user's later lines", () => {
  const after = "mine\nkept\nnew\nrest\n";
  assert.deepEqual(sidesOf(EDIT, after), { before: "mine\nkept\nold\nrest\n", after, whole: true });
});

test("a change that the file no longer has is shown by its own lines", () => {
  const sides = { before: "kept\nold\n", after: "kept\nnew\n", whole: false };
  assert.deepEqual(sidesOf(EDIT, "rewritten\n"), sides);
});

test("a deleted file is not mixed with one that has taken its place", () => {
  const deletion = patch("@@ -1 +0,0 @@\n-gone\n");
  assert.deepEqual(sidesOf(deletion, ""), { before: "gone\n", after: "", whole: true });
  assert.deepEqual(sidesOf(deletion, "another\n"), { before: "gone\n", after: "", whole: false });
});

test("line ends and a missing last newline are kept", () => {
  const crlf = patch("@@ -1,2 +1,2 @@\n kept\r\n-old\r\n+new\n\\ No newline at end of file\n");
  assert.equal(sidesOf(crlf, "kept\r\nnew").before, "kept\r\nold\r\n");
});
