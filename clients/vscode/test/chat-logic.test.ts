import assert from "node:assert/strict";
import { test } from "node:test";
import type { Item } from "pi-rpc-client";
import { afterReload, composed } from "../src/box-text.js";
import { changesOf, withChanges } from "../src/item-changes.js";
import { foundAgain, located, movedRange, textIn } from "../src/moved-range.js";

test("handed-back text goes ahead of what is typed, and replaces only what is unedited", () => {
  assert.equal(composed("typed", "back"), "back\n\ntyped");
  assert.equal(composed("first", "second", "first"), "second");
  assert.equal(composed("steer\n\nfirst\n\ntyped", "second", "first"), "second\n\nsteer\n\ntyped");
  assert.equal(composed("first, edited", "second", "first"), "second\n\nfirst, edited");
});

function range(line: number, character: number, endLine = line, endCharacter = character) {
  return { start: { line, character }, end: { line: endLine, character: endCharacter } };
}

test("attached lines follow edits", () => {
  const after = (at: ReturnType<typeof range>, text: string) =>
    movedRange(range(2, 0, 4, 0), { range: at, text });
  assert.deepEqual(after(range(0, 0), "a\r\nb\r\n"), range(4, 0, 6, 0));
  assert.deepEqual(after(range(2, 0), "above\n"), range(3, 0, 5, 0));
  assert.deepEqual(after(range(3, 1), "inside\n"), range(2, 0, 5, 0));
  assert.deepEqual(after(range(4, 0), "below\n"), range(2, 0, 4, 0));
  assert.deepEqual(after(range(1, 0, 3, 0), ""), range(1, 0, 2, 0));
  assert.deepEqual(after(range(3, 0, 9, 0), ""), range(2, 0, 3, 0));
  assert.equal(after(range(1, 0, 5, 0), ""), undefined);
});

test("attached lines are found again in a file that changed while it was closed", () => {
  const was = range(1, 0, 2, 0);
  const passage = textIn("a\r\nb\r\nc\r\n", was);
  assert.equal(passage, "b\n");
  assert.equal(textIn("abcd", range(0, 1, 0, 3)), "bc");
  assert.deepEqual(foundAgain("b\nb\n", passage, was), was);
  assert.deepEqual(foundAgain("new\r\na\r\nb\r\n", passage, was), range(2, 0, 3, 0));
  assert.equal(foundAgain("a\nc\n", passage, was), undefined);
  assert.equal(foundAgain("b\na\nb\n", passage, was), undefined);
});

test("a prompt that comes back attaches its old text, and never what has its old numbers", () => {
  const back = { uri: "file:///a", range: range(1, 0, 2, 0), passage: "b" };
  assert.deepEqual(located(back, "b\nb\n"), { ...back, passage: "b\n" });
  assert.deepEqual(located(back, "new\na\nb\n"), { ...back, range: range(2, 0, 2, 1) });
  assert.deepEqual(located(back, "a\nother\n"), { uri: back.uri });
  assert.deepEqual(located(back, undefined), back);
  assert.equal(located({ uri: back.uri, range: back.range }, "a\nc\n").passage, "c\n");
});

test("a reload keeps the keys that only the page had, and the text that only the extension had", () => {
  assert.equal(afterReload("hel", "hel", "hello"), "hello");
  assert.equal(afterReload("", "", "hello"), "hello");
  assert.equal(afterReload("steer\n\nhel", "hel", "hello"), "steer\n\nhello");
  assert.equal(afterReload("steer\n\nhel", "hel", "steer\n\nhello"), "steer\n\nhello");
  assert.equal(afterReload("steer", "", ""), "steer");
  assert.equal(afterReload("", "sent by a command", "sent by a command"), "");
  assert.equal(afterReload("never arrived", "never arrived", ""), "never arrived");
  assert.equal(afterReload("no storage", "no storage", undefined), "no storage");
});

test("a child's earlier items are not sent again", () => {
  const call = { kind: "tool", id: "c", name: "agent", title: "", status: "running" } as const;
  const parent = (...items: Item[]): Item[] => [
    { ...call, args: {}, output: "", child: { sessionId: "s", seq: 0, items, reply: [] } },
  ];
  const old: Item = { kind: "text", text: "earlier" };
  const [before, after] = [parent(old), parent(old, { kind: "text", text: "later" })];
  const changes = changesOf(before, after);
  assert.doesNotMatch(JSON.stringify(changes), /earlier/);
  assert.deepEqual(withChanges(before, changes), after);
});
