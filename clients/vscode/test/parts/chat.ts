import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { call, on } from "../script.js";
import type { Step, Workbench } from "../workbench.js";

const PIXEL =
  "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg==";
const FILES = { "poem.txt": "roses\nviolets\nsugar\n", "shop/till.py": "a = 1\nb = 2\nc = 3\n" };
const STEPS = [
  { content: "Choose a store", status: "in_progress" },
  { content: "Write it", status: "pending" },
];
const touch = (name: string) => ({ name: "bash", arguments: { command: `touch ${name}` } });

const REPLIES = [
  on("awake", { text: "Revived." }), // First, since a restarted server begins the script again.
  on("Three things", { toolCalls: ["one", "two", "three"].map(touch) }),
  on("Only the first", { text: "I stopped at one." }),
  on(["Recite", "roses"], { text: "Said aloud." }),
  on(["Review", "b = 2"], { text: "See till.py:3.\n\n```python\nimport os\n```" }),
  on("Add storage", call("todo", { steps: STEPS })),
  call("ask", { question: "Which store?", choices: ["SQLite", "Postgres"] }),
  on("Postgres", call("agent", { name: "scribe", task: "Jot it down" })),
  on("Jot it down", call("write", { path: "store.py", content: "STORE = 'pg'\n" })),
  on("store.py", { text: "Jotted." }),
  on("Jotted.", call("bash", { command: "echo serving; sleep 600; touch never" })),
  on("job1", { error: { status: 400, message: "No good" } }),
  { text: "It serves." },
  on("Once more", call("bash", { command: "touch revived; echo awake" })),
];

export async function chat(bench: Workbench, step: Step) {
  await bench.begin(FILES, REPLIES, "--tools +agent,+ask,+todo");
  const { page, chat } = bench;
  const log = chat.getByRole("log");
  const input = chat.getByLabel("Message");
  const chips = chat.locator(".chip");
  const made = (name: string) => existsSync(bench.path(`project/${name}`));

  await step("a double click on Allow runs one of three commands", async () => {
    await bench.say("Three things");
    await bench.press("Allow");
    await chat.locator(".question", { hasText: "touch two" }).waitFor();
    // The worst case: the second click comes when the next question is ready for an answer.
    await chat.getByRole("button", { name: "Allow", exact: true, disabled: false }).hover();
    await page.mouse.down({ clickCount: 2 });
    await page.mouse.up({ clickCount: 2 });
    await input.fill("Only the first");
    await bench.press("Deny with my text");
    await log.locator(".denied", { hasText: "touch two" }).waitFor();
    await chat.getByRole("button", { name: "Send" }).waitFor();
    assert.deepEqual(["one", "two", "three"].map(made), [true, false, false]);
  });

  await step("attached lines follow an insertion above them", async () => {
    await bench.quickOpen("poem.txt");
    const first = page.locator(".editor-instance .view-line", { hasText: "roses" });
    await first.click();
    for (const key of ["Control+Home", "Shift+ArrowDown", "Shift+ArrowDown"]) {
      await page.keyboard.press(key);
    }
    await bench.command("Pi: Send Selection to Chat");
    await chips.getByText("poem.txt:1-2").waitFor();
    await first.click();
    await page.keyboard.press("Control+Home");
    await page.keyboard.insertText("title\n\n");
    await page.keyboard.press("Control+s");
    await chips.getByText("poem.txt:3-4").waitFor();
    await bench.say("Recite");
    await bench.settled("Said aloud.");
    const sent = (await log.locator(".user pre").last().textContent()) ?? "";
    assert.match(sent, /roses\nviolets/);
    assert.doesNotMatch(sent, /^title|sugar/m);
  });

  await step("@ attaches a file, an image is pasted, and a reply's link opens", async () => {
    await input.pressSequentially("Review @til");
    await chat.getByRole("option", { name: "till.py" }).waitFor();
    await input.press("Tab");
    await input.evaluate((box, data) => {
      const clipboardData = new DataTransfer();
      const bytes = Uint8Array.from(atob(data), (each) => each.charCodeAt(0));
      clipboardData.items.add(new File([bytes], "dot.png", { type: "image/png" }));
      box.dispatchEvent(new ClipboardEvent("paste", { clipboardData }));
    }, PIXEL);
    for (const name of ["till.py", "dot.png"]) await chips.getByText(name).waitFor();
    await input.press("Enter");
    await bench.settled("till.py:3");
    await log.getByRole("img", { name: "Image" }).waitFor();
    await log.getByRole("link", { name: "till.py:3" }).click();
    await page.locator(".tab.active", { hasText: "till.py" }).waitFor();
    await page.locator(".statusbar").getByText("Ln 3, Col 1").waitFor();
  });

  await step("going back twice leaves one prompt in the box, with its attachment", async () => {
    const goBack = async (text: string) => {
      await bench.row(text).getByText(text).click();
      await bench.row(text).getByRole("button", { name: "Branch from Here" }).click();
    };
    await input.fill("mine");
    await goBack("Review");
    await bench.draft("Review @shop/till.py \n\nmine");
    await chips.getByText("Image").waitFor();
    await goBack("Recite");
    await bench.draft("Recite\n\nmine");
    await chips.getByText("poem.txt:3-4").waitFor();
    assert.equal(await chips.count(), 1);
    await chips.click();
    await chips.waitFor({ state: "detached" });
  });

  await step("the plan is in view, and a child's approval says whose it is", async () => {
    await bench.say("Add storage");
    await chat.locator(".plan .in_progress", { hasText: "Choose a store" }).waitFor();
    await bench.press("Postgres");
    await chat.locator(".question", { hasText: /scribe.* asks:/ }).waitFor();
    await log.getByText("scribe").first().click();
    await log.locator(".child .tool", { hasText: "store.py" }).waitFor();
  });

  await step("a running call becomes a job, and a failed run is retried", async () => {
    await bench.press("Allow");
    await chat.locator(".question", { hasText: "sleep 600" }).waitFor();
    await bench.press("Allow");
    await log.locator(".running [data-since]", { hasText: /[1-9]/ }).waitFor();
    await bench.press("Move to the background");
    await bench.press("Retry");
    await bench.settled("It serves.");
    await bench.press("End job1");
    await chat.getByRole("button", { name: "End job1" }).waitFor({ state: "detached" });
  });

  await step("a call that waits at a kill is interrupted, and can be continued", async () => {
    await bench.say("Once more");
    await chat.locator(".question", { hasText: "touch revived" }).waitFor();
    process.kill(Number(await bench.read("pid")), "SIGKILL");
    await log.locator(".interrupted", { hasText: "touch revived" }).waitFor();
    await bench.press("Restart and Resume");
    await bench.press("Continue");
    await bench.press("Allow");
    await bench.settled("Revived.");
    assert.ok(made("revived"));
  });
}
