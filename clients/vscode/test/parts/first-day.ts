import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { CART, REPLIES, WORDS } from "../script.js";
import type { Step, Workbench } from "../workbench.js";

export async function firstDay(bench: Workbench, step: Step): Promise<void> {
  await bench.begin({ "cart.py": CART, "notes.txt": "saved\n" }, REPLIES);
  const { page, chat, log } = bench;
  const diff = page.locator(".monaco-diff-editor");
  const input = chat.getByLabel("Message");

  await step("a change waits in the diff editor", async () => {
    await bench.openFile("cart.py");
    await page.locator(".view-lines").getByText("subtotal").first().waitFor();
    await bench.say("Why is a 10% discount on 200 only 10?");
    await log.locator("strong", { hasText: "amount" }).waitFor();
    await diff.locator(".modified .view-line", { hasText: "100" }).waitFor();
    await diff.locator(".line-insert").first().waitFor();
    assert.equal(await bench.read("project/cart.py"), CART);
  });

  await step("allowing it there makes and saves it", async () => {
    await page.locator(".tab", { hasText: "(proposed)" }).click();
    await page.getByRole("button", { name: "Allow Change" }).click();
    await bench.settled("a percentage now");
    await diff.waitFor({ state: "hidden" });
    assert.match(await bench.read("project/cart.py"), /discount \/ 100/);
    await log.locator(".removed", { hasText: "subtotal - discount" }).waitFor();
    await page
      .locator(".statusbar")
      .getByText(/scripted.* · [\d.]+%/i)
      .waitFor();
  });

  await step("the selection is sent", async () => {
    await page.locator(".editor-instance .view-line").first().click();
    for (const key of ["Control+Home", "Shift+ArrowDown", "Shift+ArrowDown"]) {
      await page.keyboard.press(key);
    }
    await bench.command("Pi: Send Selection to Chat");
    await chat.getByRole("button", { name: "cart.py:1-2" }).waitFor();
    await bench.say("Explain");
    await bench.settled("It adds up a cart.");
    await log.getByText("cart.py:1-2").click();
    await log.locator(".user pre", { hasText: "def total" }).waitFor();
  });

  await step("an unsaved buffer is edited, and stays unsaved", async () => {
    await bench.openFile("notes.txt");
    await page.locator(".view-line", { hasText: "saved" }).click();
    await page.keyboard.press("Control+End");
    await page.keyboard.insertText("🙂 unsaved words");
    await page.locator(".tab.dirty").waitFor();
    await bench.say("Tidy my notes");
    await diff.locator(".modified .view-line", { hasText: "tidied" }).waitFor();
    await bench.press("Allow");
    await bench.settled("The notes are tidy.");
    await diff.waitFor({ state: "hidden" });
    await page.locator(".view-line", { hasText: /🙂\stidied\swords/ }).waitFor();
    assert.equal(await bench.read("project/notes.txt"), "saved\n");
  });

  await step("a denied change is not made", async () => {
    await bench.say("Make a file");
    await diff.locator(".modified .view-line", { hasText: "unwanted" }).waitFor();
    await bench.press("Deny");
    await bench.settled("I left it.");
    assert.equal(existsSync(bench.path("project/new.txt")), false);
  });

  await step("typing during a run steers it", async () => {
    await bench.say("Take your time");
    await bench.press("Allow");
    await bench.say("Turn left");
    await chat.getByText("Queued: Turn left").waitFor();
    await bench.write("steered", "");
    await bench.settled("I turned left.");
  });

  await step("stop hands back what was queued, once", async () => {
    await bench.say("Never finish");
    await log.getByText("On and on").waitFor();
    await bench.say("Not delivered");
    await chat.getByText("Queued: Not delivered").waitFor();
    await bench.press("Stop");
    await bench.settled("Stopped.");
    await bench.draft("Not delivered");
  });

  await step("markup in a reply stays text", async () => {
    await bench.say("Show markup");
    await bench.settled("a picture");
    assert.match(await log.innerText(), /<script>document.title = 'run'<\/script>\s+<img src=x/);
    assert.equal(await log.locator("script, img, a[href^=javascript]").count(), 0);
  });

  await step("10 MB of output and 20,000 deltas leave it responsive", async (t) => {
    await bench.say("Flood");
    await bench.press("Allow");
    const tool = log.locator(".tool").last();
    await tool.locator("summary").click();
    const frames = log.evaluate(async (transcript) => {
      const gaps: number[] = [];
      while (!transcript.lastChild?.textContent?.includes("w19999")) {
        const before = performance.now();
        await new Promise(requestAnimationFrame);
        gaps.push(performance.now() - before);
      }
      gaps.sort((a, b) => a - b);
      const at = (share: number) => gaps[Math.floor((gaps.length - 1) * share)]?.toFixed();
      return `${gaps.length} frames: median ${at(0.5)} ms, 95% ${at(0.95)} ms, longest ${at(1)} ms`;
    });
    await bench.write("flood", "");
    await input.pressSequentially("typed meanwhile", { delay: 100 });
    t.diagnostic(await frames);
    await bench.settled("w19999");
    await bench.draft("typed meanwhile");
    assert.equal(await log.locator(".markdown").last().innerText(), WORDS.join("").trim());
    assert.equal(await log.locator(".markdown", { hasText: /\bw\d+/ }).count(), 1);
    assert.ok((await tool.innerText()).length < 70_000);
  });

  await step("a crash is reported, and keeps what was queued", async () => {
    await bench.say("Never finish");
    await chat.getByRole("button", { name: "Stop" }).waitFor();
    await log.getByText("On and on").nth(1).waitFor();
    await bench.say("Still there?");
    await chat.getByText("Queued: Still there?").waitFor();
    process.kill(Number(await bench.read("pid")), "SIGKILL");
    await chat.getByText("pi-rpc was ended by SIGKILL").waitFor();
    await bench.draft("Still there?");
  });

  await step("the session is resumed", async () => {
    await bench.press("Restart and Resume");
    await chat.getByRole("alert").waitFor({ state: "hidden" });
    await bench.press("Send");
    await bench.settled("Yes, I remember.");
  });

  await step("the picker goes back to an earlier session", async () => {
    await bench.row("Yes, I remember.").waitFor();
    await bench.command("Pi: New Session");
    await chat.getByText("Ask about this project").waitFor();
    await bench.row("Yes, I remember.").waitFor({ state: "detached" });
    await bench.command("Pi: Resume Session");
    await page.getByPlaceholder("Resume a session").waitFor();
    await bench.pick("10% discount");
    await bench.settled("Yes, I remember.");
    await log.getByText("Edit cart.py").waitFor();
  });

  await step("the tree branches, and restores files", async () => {
    await bench.row("Yes, I remember.").waitFor();
    await page.getByRole("tree", { name: "Session Tree" }).press("Home");
    await bench.branchAndRestore("10% discount");
    await bench.choice("cart.py").waitFor();
    await bench.picker.getByRole("button", { name: "OK" }).click();
    await bench.draft("Why is a 10% discount on 200 only 10?");
    await chat.getByText("Ask about this project").waitFor();
    assert.equal(await bench.read("project/cart.py"), CART);
  });
}
