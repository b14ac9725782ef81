// The chat's page by itself, in a plain browser, with the test in the extension's place.
import assert from "node:assert/strict";
import { test } from "node:test";
import type { Item, ToolItem } from "pi-rpc-client";
import { chromium } from "playwright-core";
import { changesOf } from "../src/item-changes.js";
import type { FromWebview, Question, Status, ToWebview } from "../src/messages.js";
import { page as html } from "../src/page.js";

const ORIGIN = "http://localhost";
const IDLE: Status = {
  queue: [],
  attachments: [],
  diagnostics: [],
  plan: [],
  jobs: [],
  attempts: [],
  settings: [],
  earlier: false,
};

function tool(id: string, fields: Partial<ToolItem>): ToolItem {
  return {
    kind: "tool",
    id,
    name: "bash",
    title: id,
    args: {},
    status: "done",
    output: "",
    ...fields,
  };
}

function asking(id: string, fields: Partial<Question> = {}): Partial<Status> {
  const question = { id, callId: id, title: "Run this command", detail: `echo ${id}`, ...fields };
  return { activity: "Waiting for you", question };
}

test("the chat's page", async (t) => {
  const browser = await chromium.launch({
    executablePath: process.env.CHROMIUM ?? "/usr/bin/chromium",
  });
  t.after(() => browser.close());
  const page = await browser.newPage({ viewport: { width: 280, height: 500 } });
  page.setDefaultTimeout(90_000);
  const errors: string[] = [];
  page.on("pageerror", (error) => errors.push(error.message));
  page.on("console", (line) => line.type() === "error" && errors.push(line.text()));
  await page.route("**/*", (route) => {
    const { pathname } = new URL(route.request().url());
    if (pathname !== "/") return route.fulfill({ path: `dist${pathname}` });
    return route.fulfill({ contentType: "text/html", body: html(ORIGIN, (name) => `/${name}`) });
  });
  await page.addInitScript(
    "window.sent = []; window.acquireVsCodeApi = () => ({ postMessage: (m) => sent.push(m) })",
  );
  const input = page.getByLabel("Message");
  const button = (name: string) => page.getByRole("button", { name, exact: true });
  const tell = (message: ToWebview) =>
    page.evaluate((data) => void dispatchEvent(new MessageEvent("message", { data })), message);
  const draw = (items: Item[], status: Partial<Status> = {}) =>
    tell({
      type: "draw",
      changes: changesOf([], items),
      status: { ...IDLE, ...status },
      now: Date.now(),
    });
  /** Returns what the page has said since the last call, but for its routine messages. */
  const sent = async () => {
    const all = JSON.parse(await page.evaluate("JSON.stringify(sent.splice(0))")) as FromWebview[];
    return all.filter(({ type }) => !["ready", "draft", "replyDraft", "complete"].includes(type));
  };
  const answerable = (text: string) =>
    page
      .locator(".card", { hasText: text })
      .locator(".row button:not([aria-disabled])")
      .first()
      .waitFor();
  const check = (name: string, body: () => Promise<void>) =>
    t.test(name, async () => {
      await page.goto(ORIGIN);
      await body();
      assert.deepEqual(errors.splice(0), []);
    });

  await check("the second half of a double click answers nothing, however late", async () => {
    await draw([], asking("one"));
    await button("Allow").click();
    await draw([], asking("two"));
    await answerable("two");
    await page.mouse.down({ clickCount: 2 });
    await page.mouse.up({ clickCount: 2 });
    assert.deepEqual(await sent(), [{ type: "answer", id: "one", decision: "allow" }]);
  });

  await check("a click as the question appears answers nothing", async () => {
    await page.evaluate(`new MutationObserver(() => document.querySelector("#question button").click())
      .observe(document.getElementById("question"), { childList: true })`);
    await draw([], asking("one"));
    await answerable("one");
    assert.deepEqual(await sent(), []);
  });

  for (const [key, decision] of [
    ["Enter", "allow"],
    ["Escape", "deny"],
  ] as const) {
    await check(`${key}, held, answers once, and neither sends nor stops`, async () => {
      await draw([], asking("one"));
      await answerable("one");
      await input.fill("half typed");
      await input.press("Shift+Tab");
      await page.keyboard.down(key);
      await page.keyboard.down(key);
      await draw([], asking("two"));
      await answerable("two");
      await page.keyboard.down(key);
      await page.keyboard.up(key);
      assert.deepEqual(await sent(), [{ type: "answer", id: "one", decision }]);
      assert.equal(await input.inputValue(), "half typed");
    });
  }

  await check(
    "a long approval keeps its rule and buttons in sight, and hides nothing",
    async () => {
      const plan = Array.from({ length: 8 }, () => ({
        content: "A step",
        status: "pending" as const,
      }));
      const detail = `echo \u202e\r${"line\n".repeat(300)}`;
      const question = asking("one", {
        detail,
        always: "this command",
        rules: ["bash(echo *)"],
        asker: "scout",
      });
      await draw([], { ...question, plan });
      await page.getByText("scout asks:").waitFor();
      await page.getByText(String.raw`\u{202e}\u{d}`).waitFor();
      for (const part of [page.getByText("bash(echo *)"), button("Deny"), button("Steer")]) {
        const box = await part.boundingBox();
        assert.ok(box && box.y >= 0 && box.y + box.height <= 500);
      }
      await input.fill("Use printf");
      await button("Deny with my text").click();
      const reason = "Use printf";
      assert.deepEqual(await sent(), [{ type: "answer", id: "one", decision: "deny", reason }]);
    },
  );

  const dialog = { sessionId: "s", questionId: "q", kind: "confirm", title: "This one?" } as const;
  for (const [name, status] of Object.entries({ approval: asking("one"), dialog: { dialog } })) {
    await check(`typing on after Shift+Tab goes to the box, and answers no ${name}`, async () => {
      await draw([], status);
      await answerable("one");
      for (const words of ["do not", " run it"]) {
        await input.press("Shift+Tab");
        await page.keyboard.type(words);
      }
      assert.deepEqual(await sent(), []);
      assert.equal(await input.inputValue(), "do not run it");
    });
  }

  await check("a choice is made by keyboard", async () => {
    const options = ["SQLite", "Postgres"];
    await draw([], {
      dialog: { sessionId: "s", questionId: "q", kind: "select", title: "Which?", options },
    });
    await answerable("Which?");
    await input.press("Shift+Tab");
    for (const key of ["ArrowDown", "Enter"]) await page.keyboard.press(key);
    assert.deepEqual(await sent(), [{ type: "reply", id: "q", value: "Postgres" }]);
  });

  await check("an Enter as a dialog appears does not answer it with nothing", async () => {
    await page.evaluate(`new MutationObserver(() => document.querySelector("#dialog input")
      .dispatchEvent(new KeyboardEvent("keydown", { key: "Enter" })))
      .observe(document.getElementById("dialog"), { childList: true })`);
    await draw([], { dialog: { sessionId: "s", questionId: "q", kind: "input", title: "Name?" } });
    await answerable("Name?");
    assert.deepEqual(await sent(), []);
    await page.getByRole("textbox", { name: "Name?" }).press("Enter");
    assert.deepEqual(await sent(), [{ type: "reply", id: "q", value: "" }]);
  });

  await check("Enter ahead of the suggestions waits for the right ones", async () => {
    await input.pressSequentially("See @ca");
    await tell({ type: "completions", query: "@c", items: [{ text: "@config.py" }] });
    await input.press("Enter");
    await tell({ type: "completions", query: "@ca", items: [{ text: "@shop/cart.py" }] });
    assert.equal(await input.inputValue(), "See @shop/cart.py ");
    assert.deepEqual(await sent(), [{ type: "attachFile", path: "shop/cart.py" }]);
  });

  await check("text that comes back does not disturb someone who is typing", async () => {
    await input.pressSequentially("tyed");
    for (const key of ["ArrowLeft", "ArrowLeft"]) await input.press(key);
    await tell({ type: "compose", text: "back" });
    await page.keyboard.type("p");
    await page.keyboard.press("Alt+Enter");
    assert.deepEqual(await sent(), [{ type: "send", text: "back\n\ntyped", behavior: "followUp" }]);
  });

  await check(
    "a reply has colours, aligned cells, and links to nothing but files and the web",
    async () => {
      const text = [
        "See src/cart.py:12, `cart.py`, [it](a%20b.py#L3), [that](b.py:4) and https://example.com/a.py:1.",
        "Not example.com:8080, `os.path`, [this](command:workbench.action.quit) or <b>this</b>.",
        "| n |\n|--:|\n| 1 |",
        "```python\ndef f(): return '<i>'\n```",
      ].join("\n\n");
      await draw([{ kind: "text", text }]);
      await page.locator(".hljs-keyword", { hasText: "def" }).waitFor();
      assert.equal(
        await page.locator("td").evaluate((td) => getComputedStyle(td).textAlign),
        "right",
      );
      assert.equal(await page.getByRole("log").locator("b, i").count(), 0);
      assert.deepEqual(await page.locator("a[href]").allInnerTexts(), [
        "https://example.com/a.py:1",
      ]);
      for (const link of await page.locator("a.file").all()) await link.press("Enter");
      await button("Copy the code").press("Enter");
      await button("Copy the reply").press("Enter");
      assert.deepEqual(await sent(), [
        { type: "open", path: "src/cart.py", line: 12 },
        { type: "open", path: "cart.py" },
        { type: "open", path: "a b.py", line: 3 },
        { type: "open", path: "b.py", line: 4 },
        { type: "copy", text: "def f(): return '<i>'" },
        { type: "copy", text },
      ]);
    },
  );

  await check("output has no escape codes, and unfolds", async () => {
    const output = `first\n${"more\n".repeat(20)}10%\r\x1b[32m100%\x1b[0m\r\n\x1b[3`;
    await draw([tool("make", { args: { command: "make" }, output })]);
    await page.locator("summary").click();
    await button("Show all 22 lines").waitFor();
    assert.match(await page.locator("pre").innerText(), /^\$ make\n(more\n){11}100%$/);
    await button("Show all 22 lines").click();
    await page.getByText("first").waitFor();
  });

  await check("a running call shows its time, and has buttons", async () => {
    await draw([tool("c", { status: "running", startedAt: Date.now() - 120_000 })]);
    await page.getByText(/^[2-4]m \d+s$/).waitFor();
    await button("Move to the background").click();
    await button("End this call").click();
    assert.deepEqual(await sent(), [
      { type: "backgroundCall", id: "c" },
      { type: "stopCall", id: "c" },
    ]);
  });

  await check("earlier messages leave what is being read in its place", async () => {
    const prompts = (from: number): Item[] =>
      Array.from({ length: 30 }, (_, n) => ({
        kind: "user",
        text: `p${from + n}`,
        attachments: [],
      }));
    const place = async () =>
      (await page.getByText("p30", { exact: true }).boundingBox())?.y ?? NaN;
    await draw(prompts(30), { earlier: true });
    await button("Show earlier messages").click();
    const before = await place();
    await draw([...prompts(0), ...prompts(30)]);
    await page.getByText("p29").waitFor();
    assert.ok(Math.abs((await place()) - before) < 2);
  });

  await check("a flood of deltas is all drawn, and drops no key", async () => {
    const flood = page.evaluate(async (status) => {
      let text = "";
      for (let n = 0; n < 200; n++) {
        text += `${"word ".repeat(100)}a.py:${n + 1}\n\n\`\`\`py\nx = ${n}\n\`\`\`\n\n`;
        const changes = { length: 1, changed: [{ index: 0, item: { kind: "text", text } }] };
        const data = { type: "draw", changes, status, now: Date.now() };
        dispatchEvent(new MessageEvent("message", { data }));
        await new Promise((resolve) => setTimeout(resolve, 10));
      }
    }, IDLE);
    const start = performance.now();
    await input.pressSequentially("typed meanwhile", { delay: 100 });
    t.diagnostic(`15 keys, 100 ms apart, took ${(performance.now() - start).toFixed()} ms`);
    await flood;
    await page.getByText("x = 199").waitFor();
    assert.equal(await input.inputValue(), "typed meanwhile");
    assert.equal(await page.locator("a.file").count(), 200);
  });
});
