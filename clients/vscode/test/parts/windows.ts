import { call, on } from "../script.js";
import type { Step, Workbench } from "../workbench.js";

const REPLIES = [
  // Without a timeout it would become a job on a slow machine, and the steer would be delivered.
  on("Work for long", call("bash", { command: "sleep 3600", timeout: 3600 })),
  { text: "I went on.", repeat: true },
];

export async function windows(bench: Workbench, step: Step): Promise<void> {
  await bench.begin({}, REPLIES, "--permissions auto");
  const first = bench.page;
  const reload = async () => {
    await bench.page.reload({ waitUntil: "commit" });
    await bench.showChat();
  };

  await step("a second tab is offered a takeover or a fork", async () => {
    await bench.say("Work for long");
    await bench.log.locator(".tool.running").waitFor();
    await bench.say("A queued steer");
    await bench.chat.getByText("Queued: A queued steer").waitFor();
    await bench.openTab();
    await bench.showChat();
    await bench.chat.getByRole("button", { name: "Take Over" }).waitFor();
    await bench.chat.getByRole("button", { name: "Fork" }).waitFor();
  });

  await step("with that tab closed, a reload keeps the chat and the queued steer", async () => {
    await bench.page.close();
    bench.page = first;
    await reload();
    await bench.log.getByText("Work for long").waitFor();
    await bench.draft("A queued steer");
  });

  await step("the interrupted run is continued", async () => {
    await bench.press("Continue");
    await bench.settled("I went on.");
  });

  await step("the session of a tab that is still open can be forked", async () => {
    await bench.openTab();
    await bench.showChat();
    await bench.press("Fork");
    await bench.settled("I went on.");
    await bench.say("Only in the fork");
    await bench.log.getByText("I went on.").nth(1).waitFor();
  });

  await step("or taken over, and the other tab is told", async () => {
    await bench.command("Pi: Resume Session");
    await bench.choice("current").waitFor();
    await bench.picker.locator(".monaco-list-row", { hasText: "Work for long" }).nth(1).click();
    await bench.press("Take Over");
    await bench.log.getByText("Only in the fork").waitFor({ state: "hidden" });
    await bench.settled("I went on.");
    const second = bench.page;
    bench.page = first;
    await bench.chat.getByText("Another window took this session over.").waitFor();
    // To the server, a tab that has crashed is one that is still there and says nothing.
    const crashed = second.waitForEvent("crash");
    void second.goto("chrome://crash").catch(() => undefined);
    await crashed;
  });

  await step("the session of a tab that has crashed is taken over", async () => {
    await bench.press("Take Over");
    await bench.settled("I went on.");
  });
}
