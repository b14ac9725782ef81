import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { call, edit, on } from "../script.js";
import { until, type Step, type Workbench } from "../workbench.js";

const LONG = Array.from({ length: 12 }, (_, n) => `line ${n}\n`).join("");
const FILES = {
  "left.txt": "left old\n",
  "right.txt": `${LONG}right old\n`,
  "open.txt": "open old\n",
};
const CALLS = [
  ...Object.keys(FILES).map((path) => edit(path, "old", "newer")),
  call("write", { path: "made.txt", content: "made anew\n" }),
];
const REPLIES = [
  on("Change four", { toolCalls: CALLS.flatMap(({ toolCalls }) => toolCalls) }),
  on("Wrote made.txt", { text: "Four are changed." }),
  on("Change it again", edit("open.txt", "old", "again")),
  on("Edited open.txt", { text: "It is changed again." }),
  on("Change the left", edit("left.txt", "old", "last")),
  on("Edited left.txt", { text: "The left is changed." }),
];

export async function restores(bench: Workbench, step: Step): Promise<void> {
  await bench.begin(FILES, REPLIES, "--permissions acceptEdits");
  const { page, picker } = bench;
  const read = (name: string) => bench.read(`project/${name}.txt`);
  const box = (name: string) => bench.choice(`${name}.txt`).getByRole("checkbox");
  const accept = () => picker.getByRole("button", { name: "OK" }).click();

  await step("the session's diff is one step away", async () => {
    await bench.openFile("open.txt");
    await bench.say("Change four");
    await bench.settled("Four are changed.");
    await bench.press("changes");
    await page.locator(".tab", { hasText: "Session Changes (4 files)" }).waitFor();
    await bench.line("left old", ".multiDiffEntry").waitFor();
    await bench.line("made anew", ".multiDiffEntry").waitFor();
    assert.equal(await page.locator(".multiDiffEntry .status.renamed").count(), 0);
  });

  await step("a restore first shows its files, and does not tick the user's", async () => {
    await bench.openFile("open.txt");
    await page.keyboard.press("Control+End");
    await page.keyboard.insertText("typed later");
    await page.locator(".tab.dirty").first().waitFor();
    await bench.branchAndRestore("Change four");
    await bench.choice("open.txt").getByText("changes that the agent did not make").waitFor();
    const ticks = ["left", "made", "open", "right"].map((name) => box(name).isChecked());
    assert.deepEqual(await Promise.all(ticks), [true, true, false, true]);
    assert.equal(await read("left"), "left newer\n");
  });

  await step("a file can be left out, and an unsaved one overwritten", async () => {
    await box("left").click();
    await box("open").click();
    await accept();
    await bench.notification("Restored 3 files.").waitFor();
    await bench.draft("Change four");
    assert.equal(await read("left"), "left newer\n");
    assert.equal(await read("right"), FILES["right.txt"]);
    assert.equal(existsSync(bench.path("project/made.txt")), false);
    await bench.line("open old").waitFor();
    await page.locator(".tab.dirty").first().waitFor({ state: "hidden" });
    assert.equal(await read("open"), "open old\n");
  });

  await step("one command undoes it, with the unsaved text and the conversation", async () => {
    await bench.notification("Restored 3").getByRole("button", { name: "Undo" }).click();
    await bench.settled("Four are changed.");
    await bench.line("typed later").waitFor();
    assert.equal(await read("made"), "made anew\n");
    assert.match(await read("right"), /right newer/);
  });

  await step("the save after a forced restore does not bring the later text back", async () => {
    await bench.branchAndRestore("Change four");
    await box("open").click();
    await accept();
    await bench.notification("Restored 4 files.").waitFor();
    await bench.line("open old").click();
    await page.keyboard.press("Control+End");
    await page.keyboard.insertText("mine");
    await page.keyboard.press("Control+s");
    await until(async () => (await read("open")).includes("mine"));
    assert.equal(await read("open"), "open old\nmine");
  });

  await step("a buffer that is unsaved but the same as its file is restored too", async () => {
    await bench.say("Change it again");
    await bench.settled("It is changed again.");
    await bench.line("open again").click();
    for (const key of ["Control+End", "1", "Backspace"]) await page.keyboard.press(key);
    await page.locator(".tab.dirty").first().waitFor();
    await bench.branchAndRestore("Change it again");
    await box("open").waitFor();
    await accept();
    await bench.line("open old").waitFor();
    await page.locator(".tab.dirty").first().waitFor({ state: "hidden" });
    assert.equal(await read("open"), "open old\nmine");
  });

  const question = "Put the files back anyway?";

  await step("a file that changes during the preview is asked about, and can be kept", async () => {
    await bench.say("Change the left");
    await bench.settled("The left is changed.");
    await bench.branchAndRestore("Change the left");
    assert.ok(await box("left").isChecked());
    await bench.write("project/left.txt", "left by hand\n");
    await accept();
    await bench.confirm(question, "Cancel");
    await page.locator(".monaco-dialog-box").waitFor({ state: "detached" });
  });

  await step("or overwritten", async () => {
    await bench.branchAndRestore("Change the left");
    await bench.choice("left.txt").getByText("changes that the agent did not make").waitFor();
    assert.equal(await read("left"), "left by hand\n");
    await page.keyboard.press("Escape");
    await picker.waitFor({ state: "hidden" });
    await bench.write("project/left.txt", "left last\n");
    await bench.branchAndRestore("Change the left");
    assert.ok(await box("left").isChecked());
    await bench.write("project/left.txt", "left by hand\n");
    await accept();
    await bench.confirm(question, "Overwrite");
    await bench.draft("Change the left");
    await until(async () => (await read("left")) === FILES["left.txt"]);
  });
}
