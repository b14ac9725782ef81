import assert from "node:assert/strict";
import { edit, on } from "../script.js";
import { until, type Step, type Workbench } from "../workbench.js";

const DONE = on("Edited greeting.txt", { text: "It is reworded.", repeat: true });
const reword = (prompt: string, words: string) => on(prompt, edit("greeting.txt", "hello", words));
const REPLIES = [
  reword("Reword it", "howdy"),
  reword("Reword it", "hiya"),
  reword("Say ahoy", "ahoy"),
  DONE,
];

export async function attempts(bench: Workbench, step: Step): Promise<void> {
  await bench.begin({ "greeting.txt": "hello\n" }, REPLIES);
  const { chat, picker } = bench;
  const greeting = () => bench.read("project/greeting.txt");
  const accept = () => picker.getByRole("button", { name: "OK" }).click();
  const start = async (text: string, count: string, check: string) => {
    await chat.getByLabel("Message").fill(text);
    await bench.command("Pi: Start Attempts");
    await bench.enter("How many?", count);
    await bench.enter("The smallest change", check);
  };

  await step("attempts take the box's text, and ask in turn", async () => {
    await start("Reword it", "2", "");
    await bench.draft("");
    await bench.press("Allow");
    await chat.locator(".attempt.finished").waitFor();
    await bench.press("Allow");
    await chat.getByRole("button", { name: "Apply attempt 2" }).waitFor();
    await bench.log.getByText("Outcome of the attempts").waitFor();
    assert.equal(await greeting(), "hello\n");
  });

  await step("two attempts are compared", async () => {
    await bench.command("Pi: Compare Attempts");
    for (const name of ["Attempt 1", "Attempt 2"]) await bench.choice(name).click();
    await accept();
    for (const word of ["howdy", "hiya"]) await bench.line(word, ".multiDiffEntry").waitFor();
  });

  await step("an attempt is seen, applied and undone", async () => {
    await bench.press("Diff attempt 2");
    await bench.line("hello", ".multiDiffEntry").waitFor();
    await bench.press("Apply attempt 2");
    const applied = bench.notification("Attempt 2 is applied: 1 file.");
    await applied.waitFor();
    assert.match(await greeting(), /howdy|hiya/);
    await applied.getByRole("button", { name: "Undo" }).click();
    await until(async () => (await greeting()) === "hello\n");
  });

  await step("discarding asks first", async () => {
    await bench.command("Pi: Discard Attempts");
    await bench.choice("Attempt 2").waitFor();
    await accept();
    await bench.confirm("Attempt 2: 1 file", "Discard");
    await until(async () => !(await chat.locator(".attempt").count()));
    assert.equal(await greeting(), "hello\n");
  });

  await step("an attempt that passes the check is applied", async () => {
    await start("Say ahoy", "1", "grep ahoy greeting.txt");
    await bench.press("Allow");
    await until(async () => (await greeting()) === "ahoy\n");
    await chat.getByRole("button", { name: "Send" }).waitFor();
  });
}
