import assert from "node:assert/strict";
import { call, edit, heldCommand, on } from "../script.js";
import { until, type Step, type Workbench } from "../workbench.js";

const BOM = "\ufeff";
const COMPLAINT = "Value expected";
const change = (path: string) => edit(path, "old", "new").toolCalls;

const REPLIES = [
  on("Edit while I type", heldCommand("typing", "echo gate-open")),
  on("gate-open", edit("other.txt", "old", "new")),
  on("Edited other.txt", { text: "The other file is edited." }),
  on("Edit the preview", edit("marked.txt", "old", "new")),
  on("Edited marked.txt", { text: "The preview is edited." }),
  on("Edit two", { toolCalls: [...change("one.txt"), ...change("two.txt")] }),
  on("the user refused", { text: "Only the first is edited." }),
  on("Ring me", call("bash", { command: "touch rung" })),
  on("the user refused", { text: "I rang." }),
  on(COMPLAINT, { text: "I broke the JSON." }),
  on("Break the JSON", { ...edit("data.json", "true", "maybe"), repeat: true }),
  on("Edited data.json", { text: "I heard of no error.", repeat: true }),
];

export async function editors(bench: Workbench, step: Step): Promise<void> {
  const files = { "other.txt": "old\n", "one.txt": "old\n", "two.txt": "old\n", "mine.txt": "" };
  const json = '{"ready": true}\n';
  await bench.begin({ ...files, "marked.txt": `${BOM}old\r\n`, "data.json": json }, REPLIES);
  const { page, chat, log } = bench;
  const diff = page.locator(".monaco-diff-editor");

  await step("no key is lost while a proposal opens and closes", async () => {
    await bench.say("Edit while I type");
    await bench.press("Allow");
    await bench.openFile("mine.txt");
    let typed = "";
    const typeUntil = (holds: () => Promise<boolean>) =>
      until(async () => {
        const held = await holds();
        const key = `${typed.length % 10}`;
        await page.keyboard.press(key);
        typed += key;
        return held;
      });
    await bench.write("typing", "");
    await typeUntil(() => page.locator(".tab", { hasText: "(proposed)" }).isVisible());
    await bench.line("new", ".modified").waitFor();
    const allow = chat.getByRole("button", { name: "Allow", exact: true });
    await typeUntil(() => allow.isEnabled());
    await allow.dispatchEvent("click"); // A real click would take the focus itself.
    await typeUntil(() => diff.isHidden());
    await page.keyboard.press("Control+s");
    await bench.settled("The other file is edited.");
    await until(async () => !!(await bench.read("project/mine.txt")));
    assert.equal(await bench.read("project/mine.txt"), typed);
  });

  await step("a preview tab keeps its place, its undo and its byte order mark", async () => {
    await page.locator(".activitybar").getByRole("tab", { name: "Explorer" }).click();
    await page.getByRole("treeitem", { name: "marked.txt" }).click();
    await page.locator(".tab .italic", { hasText: "marked.txt" }).waitFor();
    await bench.icon.click();
    await bench.say("Edit the preview");
    await bench.line("new", ".modified").waitFor();
    await bench.press("Allow");
    await bench.settled("The preview is edited.");
    assert.equal(await bench.read("project/marked.txt"), `${BOM}new\r\n`);
    await diff.waitFor({ state: "hidden" });
    await bench.line("new").click();
    await page.keyboard.press("Control+z");
    await bench.line("old").waitFor();
  });

  await step("a double click in the diff's title bar allows one change", async () => {
    await bench.closeEditors();
    await bench.say("Edit two");
    await page.getByRole("button", { name: "Allow Change" }).dblclick({ delay: 60 });
    // The second click may open an empty editor, and only the active group shows its buttons.
    await page.locator(".tab", { hasText: "two.txt (proposed)" }).click();
    await page.getByRole("button", { name: "Deny Change" }).click();
    await bench.settled("Only the first is edited.");
    assert.equal(await bench.read("project/one.txt"), "new\n");
    assert.equal(await bench.read("project/two.txt"), "old\n");
  });

  const waiting = bench.notification("Pi is waiting for your answer");

  await step("a question that waits is announced", async () => {
    await bench.say("Ring me");
    await bench.statusBar.getByText("Pi is waiting").waitFor();
    await bench.icon.locator(".badge-content", { hasText: "1" }).waitFor();
    await waiting.waitFor();
  });

  await step("the announcement goes with the answer", async () => {
    await bench.press("Deny");
    await bench.settled("I rang.");
    await waiting.waitFor({ state: "hidden" });
    await bench.statusBar.getByText("Pi is waiting").waitFor({ state: "hidden" });
  });

  await step("the model hears of an error that VS Code's JSON server finds", async () => {
    await bench.openFile("data.json");
    // A server that is still starting, or is slow on a busy machine, misses its 1.5 s.
    const replies = log.getByText(/I broke the JSON|I heard of no error/);
    for (let tries = 0; !(await log.getByText("I broke the JSON.").count()); tries++) {
      assert.ok(tries < 10, "The error was never reported.");
      await bench.write("project/data.json", json);
      await bench.line("true").waitFor();
      await page.locator(".squiggly-error").waitFor({ state: "detached" });
      await bench.say("Break the JSON");
      await bench.press("Allow");
      await replies.nth(tries).waitFor();
      await diff.waitFor({ state: "hidden" });
      await page.locator(".squiggly-error").waitFor();
    }
  });
}
