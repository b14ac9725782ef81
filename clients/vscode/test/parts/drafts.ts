import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { readdir, rm } from "node:fs/promises";
import { call, heldCommand, on } from "../script.js";
import { type Step, until, type Workbench } from "../workbench.js";

const FILES = { "song.txt": "verse\nchorus\nbridge\n", "picked.txt": "a picked file\n" };
const TEMPLATE = ".pi/agent/prompts/greeting.md";
const RULES = ".pi/agent/pi-rpc/rules";
const REPLIES = [
  on("Wish me well", { thinking: "A short one will do.", text: "Good morning." }),
  on("Name it", call("ask", { question: "Which name?" })),
  on("Hold on", heldCommand("never", "true")),
  on("Hum it", { text: "Hummed." }),
];

export async function drafts(bench: Workbench, step: Step): Promise<void> {
  await bench.write(TEMPLATE, "Wish me well");
  await bench.begin(FILES, REPLIES);
  const { page, chat, log } = bench;
  const input = chat.getByLabel("Message");
  const chips = chat.locator(".chip");

  await step("a slash completes a command, and thinking unfolds", async () => {
    await input.pressSequentially("/greet");
    await chat.getByRole("option", { name: "/greeting" }).waitFor();
    await input.press("Tab");
    await bench.draft("/greeting ");
    await input.press("Enter");
    await bench.settled("Good morning.");
    await log.getByText("Thinking", { exact: true }).click();
    await log.getByText("A short one will do.").waitFor();
  });

  await step("a half-typed answer goes to the box when its question is withdrawn", async () => {
    await bench.say("Name it");
    await chat.getByRole("dialog").getByRole("textbox").fill("Otter, or");
    await bench.press("Stop");
    await bench.draft("Otter, or");
    await chat.getByRole("button", { name: "Send" }).waitFor();
  });

  await step("a rule is saved, and a queued message is taken back", async () => {
    await bench.say("Hold on");
    await bench.press("Save rule");
    await log.locator(".running [data-since]").waitFor();
    const [saved] = (await readdir(bench.path(RULES))).filter((name) => name.endsWith(".json"));
    assert.match(await bench.read(`${RULES}/${saved ?? ""}`), /bash\(/);
    await bench.say("On second thoughts");
    await bench.press("Take back");
    await bench.draft("On second thoughts");
    await chat.locator(".queued").waitFor({ state: "detached" });
    await bench.press("Stop");
    await chat.getByRole("button", { name: "Send" }).waitFor();
  });

  await step("the picker attaches a file", async () => {
    await bench.press("Attach");
    await bench.choice("picked.txt").click();
    await chips.getByText("picked.txt").waitFor();
  });

  await step("a draft outlives a reload, and its lines follow a closed file", async () => {
    await input.fill("Hum it");
    await bench.openFile("song.txt");
    for (const key of ["Control+Home", "ArrowDown", "Shift+ArrowDown"]) {
      await page.keyboard.press(key);
    }
    await bench.command("Pi: Send Selection to Chat");
    await chips.getByText("song.txt:2").waitFor();
    await bench.closeEditors();
    await Promise.all([page.waitForEvent("load"), bench.command("Developer: Reload Window")]);
    await bench.showChat();
    await bench.draft("Hum it");
    await chips.getByText("song.txt:2").waitFor();
    await bench.write("project/song.txt", `title\nintro\n${FILES["song.txt"]}`);
    await input.press("Enter");
    await bench.settled("Hummed.");
    const sent = (await log.locator(".user").last().textContent()) ?? "";
    assert.match(sent, /a picked file.*chorus/s);
    assert.doesNotMatch(sent, /intro|verse|bridge/);
  });

  await step("a prompt that waits for the server to start outlives a reload", async () => {
    await bench.write("launch", '#!/bin/sh\ntouch "$HOME/stalled"\ncat >/dev/null\n', 0o755);
    await bench.command("Pi: Restart Agent");
    await until(() => existsSync(bench.path("stalled")));
    await bench.say("Too early");
    await bench.draft("");
    await bench.installAgent();
    await Promise.all([page.waitForEvent("load"), bench.command("Developer: Reload Window")]);
    await bench.showChat();
    await bench.draft("Too early");
    await input.fill("");
  });

  for (const name of [TEMPLATE, RULES])
    await rm(bench.path(name), { recursive: true, force: true });
}
