import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { readFile, rm, writeFile } from "node:fs/promises";
import { call, edit, on } from "../script.js";
import type { Step, Workbench } from "../workbench.js";

const EXTENSION = `
def setup(pi):
    @pi.on("session_start")
    def greet(event, ctx):
        ctx.ui.notify("The release helper is ready.")

    @pi.on("session_before_switch")
    async def guard(event, ctx):
        return {"cancel": not await ctx.ui.confirm("Leave this session?")}

    @pi.register_command("release")
    async def release(args, ctx):
        answers = [
            await ctx.ui.confirm("Release now?", "It will run:\\n<b>make</b> publish"),
            await ctx.ui.select("Which part?", ["major", "minor", "patch"]),
            await ctx.ui.input("Code name", "One word."),
            await ctx.ui.editor("Notes", "First line\\nSecond line"),
        ]
        ctx.ui.notify(repr(answers))
`;

const TOUR = `## Plan

1. Read \`menu.txt\`, as [the guide](guide.md) says.
2. Change it:

\`\`\`python
def price(item):
    return MENU[item] * (1 + TAX)  # A line that is too long for the side bar to hold.
\`\`\`

| Item | Price |
|---|---|
| Tea | 2.50 |

> That is all.`;

const ECHO = call("bash", { command: "echo again" });
const REPLIES = [
  on("Show a plan", { text: TOUR, delayMs: 60 }),
  on("Echo twice", ECHO),
  on("again", ECHO),
  on("again", call("bash", { command: "echo another" })),
  on("the user refused", { text: "I left it." }),
  on("Change the menu", edit("menu.txt", "2.50", "3.00")),
  on("Edited menu.txt", { text: "The menu is changed." }),
  on("Replace the blob", call("write", { path: "blob.bin", content: "plain text\n" })),
  on("the user refused", { text: "The blob stays." }),
  { text: "We changed **the menu**.", repeat: true },
];

export async function questions(bench: Workbench, step: Step): Promise<void> {
  const files = { ".pi/extensions/release.py": EXTENSION, "blob.bin": "\0\u0001" };
  const menu = bench.path("project/menu.txt");
  await writeFile(menu, "Café 2.50\n", "latin1");
  await bench.write(".pi/agent/settings.json", '{"compaction": {"keepRecentTokens": 1}}');
  await bench.begin(files, REPLIES);
  const { page, chat, log } = bench;
  const switchTheme = async (to: "light" | "dark") => {
    await bench.command("Preferences: Toggle between Light/Dark Themes");
    await chat.locator(`body.vscode-${to}`).waitFor();
  };

  await step("a reply is drawn as Markdown, in a light theme", async () => {
    await switchTheme("light");
    await bench.say("Show a plan");
    await bench.settled("That is all.");
    assert.deepEqual(await log.getByRole("cell").allInnerTexts(), ["Tea", "2.50"]);
    assert.equal(await log.locator("pre").textContent(), TOUR.split(/```\w*\n/)[1]);
    assert.ok(existsSync(bench.path("log")), "piRpc.args reached the server");
  });

  await step("trusting the project loads its extension, and ends the warning", async () => {
    const warning = chat.getByText("so it is not loaded");
    await warning.waitFor();
    await bench.press("Trust it");
    await log.getByText("The release helper is ready.").waitFor();
    await warning.waitFor({ state: "detached" });
  });

  await step("an extension asks for a yes", async () => {
    await bench.say("/release");
    await chat.getByRole("dialog").getByText("<b>make</b> publish").waitFor();
  });

  await step("an extension asks for a choice", async () => {
    await bench.press("Yes");
    await chat.getByRole("dialog", { name: "Which part?" }).waitFor();
  });

  await step("an extension asks for a line, and for several", async () => {
    await bench.press("minor");
    await chat.getByRole("textbox", { name: "Code name" }).fill("Otter");
    await page.keyboard.press("Enter");
    await chat.getByRole("textbox", { name: "Notes" }).press("Control+End");
    await page.keyboard.type("\nThird");
  });

  await step("the extension gets the answers", async () => {
    await bench.press("OK");
    await bench.settled(String.raw`[True, 'minor', 'Otter', 'First line\nSecond line\nThird']`);
  });

  await step("stop withdraws a question", async () => {
    await bench.say("/release");
    await chat.getByRole("dialog").waitFor();
    await bench.press("Stop");
    await chat.getByRole("dialog").waitFor({ state: "hidden" });
  });

  await step("a veto is reported", async () => {
    await bench.command("Pi: New Session");
    await bench.press("No");
    await chat.getByText("An extension refused that.").waitFor();
    await log.getByText("That is all.").waitFor();
  });

  await step("always covers that command and no other", async () => {
    await bench.press("Dismiss");
    await bench.say("Echo twice");
    await chat.getByText("Always covers this exact command.").waitFor();
    await bench.press("Always");
    await chat.locator(".question", { hasText: "echo another" }).waitFor();
    assert.equal(await log.locator(".tool.done", { hasText: "echo again" }).count(), 2);
  });

  await step("a file that is not UTF-8 opens in the diff editor", async () => {
    await bench.press("Deny");
    await bench.settled("I left it.");
    await bench.say("Change the menu");
    await page.locator(".modified .view-line", { hasText: /Café\s3.00/ }).waitFor();
  });

  await step("a binary file is shown as a patch", async () => {
    await bench.press("Allow");
    await bench.settled("The menu is changed.");
    assert.equal(await readFile(menu, "latin1"), "Café 3.00\n");
    await bench.say("Replace the blob");
    await page.locator(".view-line", { hasText: /\+plain\stext/ }).waitFor();
  });

  await step("compaction leaves a summary, and the history in sight", async () => {
    await bench.press("Deny");
    await bench.settled("The blob stays.");
    await bench.command("Pi: Compact Context");
    await log.getByText("Summary of earlier messages").click();
    await log.locator("strong", { hasText: "the menu" }).first().waitFor();
    await log.getByText("That is all.").waitFor();
  });

  await switchTheme("dark");
  await rm(bench.path("project/.pi"), { recursive: true });
  await rm(bench.path(".pi/agent/settings.json"));
}
