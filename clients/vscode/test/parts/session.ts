import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { call, heldCommand, on } from "../script.js";
import { until, type Step, type Workbench } from "../workbench.js";

const REPLIES = [
  on("Fail once", { error: { status: 400, message: "A scripted refusal." } }),
  on("Fail once", { text: "It worked this time." }),
  on("Hold on", heldCommand("held", "echo let-go")),
  on("let-go", { text: "I held on." }),
  on("Serve", call("bash", { command: "echo serving; sleep 600", background: true })),
  on("job1", { text: "It is serving." }),
  on("Any rules?", { text: "Be brief.", expect: { contains: "Always be brief" } }),
  on("Ask me", call("ask", { question: "Tea or coffee?", choices: ["Tea", "Coffee"] })),
  on("Coffee", { text: "Coffee it is." }),
];

export async function session(bench: Workbench, step: Step): Promise<void> {
  await bench.begin({}, REPLIES);
  const { page, chat, log } = bench;
  const setting = (name: string) => chat.getByRole("button", { name, exact: true });

  await step("the permissions and the sandbox are seen and changed", async () => {
    await setting("asks first").click();
    await bench.choice("Runs edits and commands unasked").click();
    await setting("never asks").waitFor();
    await bench.command("Pi: Set Sandbox");
    await bench.choice("whatever you can").click();
    await setting("no sandbox").click();
    await bench.choice("whatever you can").getByText("current").waitFor();
    await page.keyboard.press("Escape");
  });

  await step("a failed run is retried", async () => {
    await bench.say("Fail once");
    await bench.settled("A scripted refusal.");
    await bench.command("Pi: Retry or Continue");
    await bench.settled("It worked this time.");
  });

  await step("the busy message ends with the run", async () => {
    await bench.say("Hold on");
    await log.locator(".tool.running").waitFor();
    await bench.command("Pi: New Session");
    await chat.getByText("The agent is busy.").waitFor();
    await bench.write("held", "");
    await bench.settled("I held on.");
    await chat.getByText("The agent is busy.").waitFor({ state: "hidden" });
  });

  await step("a job is listed and stopped", async () => {
    await bench.say("Serve");
    await bench.settled("It is serving.");
    await bench.command("Pi: Show Background Jobs");
    await bench.choice("echo serving").click();
    await bench.choice("Stop It").click();
    await chat.getByRole("button", { name: "End job1" }).waitFor({ state: "hidden" });
  });

  await step("a reload reads new instructions", async () => {
    await bench.write(".pi/agent/AGENTS.md", "Always be brief.\n");
    await bench.command("Pi: Reload Settings");
    await bench.notification("are reloaded").waitFor();
    await bench.say("Any rules?");
    await bench.settled("Be brief.");
  });

  await step("the optional tools are on", async () => {
    await bench.say("Ask me");
    await bench.press("Coffee");
    await bench.settled("Coffee it is.");
  });

  await step("the session is renamed and exported", async () => {
    await bench.command("Pi: Rename Session");
    await bench.enter("Rename Session", "Hot drinks");
    await page.locator(".pane-header").getByText("Hot drinks").first().waitFor();
    await bench.command("Pi: Export Session");
    await bench.choice("..").waitFor();
    await bench.picker.getByRole("button", { name: "OK" }).click();
    await until(() => existsSync(bench.path("project/Hot-drinks.html")));
    assert.match(await bench.read("project/Hot-drinks.html"), /Coffee it is\./);
  });

  await step("the cost is shown", async () => {
    await bench.command("Pi: Show Cost");
    await bench.choice("Total: ").getByText("read from cache").waitFor();
    await page.keyboard.press("Escape");
  });
}
