import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { mkdir, mkdtemp, readFile, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { dirname, join, resolve } from "node:path";
import { createInterface } from "node:readline";
import type { TestContext } from "node:test";
import { setTimeout } from "node:timers/promises";
import { promisify } from "node:util";
import { chromium } from "playwright-core";
import type { BrowserContext, FrameLocator, Locator, Page } from "playwright-core";

const { CODE_SERVER = "code-server", CHROMIUM = "/usr/bin/chromium" } = process.env;
const PATIENCE_MS = Number(process.env.PATIENCE_MS ?? 90_000);
const POLL_MS = 50;
export const SCRIPTED = '--scripted-model "$HOME/script.json"';

/** A subtest. Each builds on the last, so a failure ends those of its part. */
export type Step = (name: string, body: (t: TestContext) => Promise<void>) => Promise<void>;

/** Waits for something that is not on the page. */
export async function until(holds: () => boolean | Promise<boolean>): Promise<void> {
  const deadline = Date.now() + PATIENCE_MS;
  while (!(await holds())) {
    if (Date.now() > deadline) throw new Error(`It never held: ${holds.toString()}`);
    await setTimeout(POLL_MS);
  }
}

/** The packed extension in a real VS Code, in a scratch home with one project. */
export class Workbench {
  /** The tab that the methods act on. */
  page!: Page;
  #address = "";
  #context!: BrowserContext;
  readonly #cleanups: (() => unknown)[] = [];

  private constructor(readonly home: string) {}

  static async create(settings = {}): Promise<Workbench> {
    const bench = new Workbench(await mkdtemp(join(tmpdir(), "pi-rpc-")));
    const machine = {
      "piRpc.path": bench.path("launch"),
      "piRpc.args": ["--log-file", bench.path("log")],
    };
    const user = {
      "workbench.startupEditor": "none",
      "workbench.colorTheme": "Dark Modern",
      "workbench.secondarySideBar.defaultVisibility": "hidden",
      "security.workspace.trust.startupPrompt": "never",
      "chat.disableAIFeatures": true,
      "files.autoSave": "off",
      "remote.autoForwardPorts": false,
      "editor.minimap.enabled": false,
      "editor.cursorBlinking": "solid",
      "workbench.reduceMotion": "on",
      "piRpc.notifyAfterSeconds": 2,
      ...settings,
    };
    await bench.write("data/Machine/settings.json", JSON.stringify(machine));
    await bench.write("data/User/settings.json", JSON.stringify(user));
    await bench.write("script.json", "[]");
    await mkdir(bench.path("project"));
    return bench;
  }

  get chat(): FrameLocator {
    return this.page.frameLocator("iframe.webview").frameLocator("#active-frame");
  }

  get log(): Locator {
    return this.chat.getByRole("log");
  }

  get icon(): Locator {
    return this.page.locator(".activitybar").getByRole("tab", { name: /^Pi\b/ });
  }

  get picker(): Locator {
    return this.page.locator(".quick-input-widget");
  }

  get statusBar(): Locator {
    return this.page.locator(".statusbar");
  }

  path(name: string): string {
    return join(this.home, name);
  }

  read(name: string): Promise<string> {
    return readFile(this.path(name), "utf8");
  }

  async write(name: string, text: string, mode?: number): Promise<void> {
    await mkdir(dirname(this.path(name)), { recursive: true });
    await writeFile(this.path(name), text, { mode });
  }

  /** Makes the executable that the settings name. It leaves its process id in `pid`. */
  installAgent(flags = SCRIPTED): Promise<void> {
    // VS Code takes its PATH from a login shell, which drops ours.
    const path = `'${(process.env.PATH ?? "").replaceAll("'", "'\\''")}'`;
    const script = `#!/bin/sh\necho $$ > "$HOME/pid"\nPATH=${path} exec pi-rpc ${flags} "$@"\n`;
    return this.write("launch", script, 0o755);
  }

  async open(): Promise<void> {
    this.#address = await this.#serve();
    const browser = await chromium.launch({
      executablePath: CHROMIUM,
      args: ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
    });
    this.#cleanups.push(() => browser.close());
    this.#context = await browser.newContext({ viewport: { width: 1280, height: 800 } });
    this.#context.setDefaultTimeout(PATIENCE_MS);
    await this.openTab();
  }

  /** Opens the folder in a new tab, and turns to that. */
  async openTab(): Promise<void> {
    this.page = await this.#context.newPage();
    const folder = this.path("project");
    await this.page.goto(`${this.#address}?folder=${folder}`, { waitUntil: "commit" });
  }

  /** Shows the chat, unless the workbench has come back with it in sight. */
  async showChat(): Promise<void> {
    await until(async () => {
      if ((await this.icon.getAttribute("aria-selected")) !== "true") await this.icon.click();
      return this.chat.getByLabel("Message").isVisible();
    });
  }

  /** Starts a part: no editor is open, and the agent has these replies and a new session. */
  async begin(files: Record<string, string>, replies: unknown[], flags = ""): Promise<void> {
    await this.closeEditors();
    for (const [name, text] of Object.entries(files)) await this.write(`project/${name}`, text);
    await this.write("script.json", JSON.stringify(replies));
    await this.restart(`${SCRIPTED} ${flags}`);
    await this.command("Pi: New Session");
    await this.chat.getByText("Ask about this project").waitFor();
    await this.chat.getByLabel("Message").fill("");
  }

  async restart(flags: string): Promise<void> {
    await this.installAgent(flags);
    await rm(this.path("pid"), { force: true });
    await this.command("Pi: Restart Agent");
    await until(() => existsSync(this.path("pid")));
  }

  /** Unsaved text is thrown away. */
  async closeEditors(): Promise<void> {
    const tabs = this.page.locator(".tabs-container .tab");
    for (let count; (count = await tabs.count());) {
      await this.command("View: Revert and Close Editor");
      await until(async () => (await tabs.count()) < count);
    }
  }

  async close(): Promise<void> {
    for (const cleanup of this.#cleanups.reverse()) await cleanup();
    await rm(this.home, { recursive: true, maxRetries: 10 });
  }

  /** Each step leaves a screenshot. */
  steps(t: TestContext): Step {
    let failed = false;
    return async (name, body) => {
      if (failed) return;
      failed = true;
      await t.test(name, { timeout: 180_000 }, async (step) => {
        await body(step);
        failed = false;
      });
      await this.page.screenshot({ path: `build/screenshots/${name}.png` });
    };
  }

  async widenSidebar(): Promise<void> {
    const box = await this.page.locator(".part.sidebar").boundingBox();
    await this.page.mouse.move((box?.x ?? 0) + (box?.width ?? 0), 400);
    await this.page.mouse.down();
    await this.page.mouse.move(470, 400);
    await this.page.mouse.up();
  }

  /** Types into the open picker, and chooses the row that has `label`. */
  async pick(label: string, typed = label): Promise<void> {
    await this.picker.locator("input[type=text]").fill(typed);
    await this.choice(label).click();
  }

  choice(label: string): Locator {
    return this.picker.locator(".monaco-list-row", { hasText: label }).first();
  }

  /** Answers the input box whose title or prompt has `asked`. */
  async enter(asked: string, text: string): Promise<void> {
    await this.picker.getByText(asked).first().waitFor();
    const box = this.picker.locator(".quick-input-box input");
    await box.fill(text);
    await box.press("Enter");
  }

  /** Opens a file of the project, and waits until it has the keys. */
  async openFile(name: string): Promise<void> {
    await this.quickOpen(name);
    await this.page.locator(`.monaco-editor.focused[data-uri$="/${name}"]`).waitFor();
  }

  /** A line of an editor, in which spaces are not the plain ones. */
  line(text: string, within = ""): Locator {
    const hasText = new RegExp(
      text.replaceAll(/[^\w ]/gu, (c) => (c < "\x7f" ? `\\${c}` : c)).replaceAll(" ", "\\s"),
    );
    return this.page.locator(`${within} .view-line`, { hasText }).first();
  }

  notification(text: string): Locator {
    return this.page.locator(".notification-toast", { hasText: text });
  }

  /** Presses a button of the modal dialog that has `text`. */
  confirm(text: string, name: string): Promise<void> {
    const dialog = this.page.locator(".monaco-dialog-box", { hasText: text });
    return dialog.getByRole("button", { name, exact: true }).click();
  }

  async quickOpen(label: string, typed = label): Promise<void> {
    await this.page.locator(".command-center-center").click();
    await this.pick(label, typed);
  }

  command(title: string): Promise<void> {
    return this.quickOpen(title, `>${title}`);
  }

  async say(text: string): Promise<void> {
    await this.chat.getByLabel("Message").fill(text);
    await this.chat.getByLabel("Message").press("Enter");
  }

  /** Waits until the input box holds `text`. */
  draft(text: string): Promise<void> {
    return until(async () => (await this.chat.getByLabel("Message").inputValue()) === text);
  }

  press(name: string): Promise<void> {
    return this.chat.getByRole("button", { name, exact: true }).click();
  }

  /** Waits until the transcript has `text` and the agent is idle. */
  async settled(text: string): Promise<void> {
    await this.chat.getByRole("log").getByText(text).last().waitFor();
    await this.chat.getByRole("button", { name: "Send" }).waitFor();
  }

  /** A row of the session tree, which can lag behind the chat. Only rows in sight exist. */
  row(text: string): Locator {
    return this.page.getByRole("treeitem", { name: text });
  }

  /** A selected row keeps its buttons, even if the list moves under the pointer. */
  async branchAndRestore(text: string): Promise<void> {
    await this.row(text).getByText(text).click();
    await this.row(text).getByRole("button", { name: "Branch and Restore Files" }).click();
  }

  async #serve(): Promise<string> {
    const PATH = `${dirname(CODE_SERVER)}:${process.env.PATH ?? ""}`;
    const env = { PATH, HOME: this.home, EXTENSIONS_GALLERY: "{}" };
    // Conda's build would keep extensions beside itself, where runs overwrite each other's.
    const data = ["--user-data-dir", this.path("data"), "--extensions-dir", this.path("add-ons")];
    const install = ["--install-extension", resolve("pi-rpc.vsix")];
    await promisify(execFile)(CODE_SERVER, [...data, ...install], { env });

    const listen = ["--auth", "none", "--bind-addr", "127.0.0.1:0"];
    const quiet = ["--disable-telemetry", "--disable-update-check"];
    const server = spawn(CODE_SERVER, [...data, ...listen, ...quiet], {
      env,
      detached: true,
      stdio: ["ignore", "pipe", "ignore"],
    });
    const exited = once(server, "exit");
    this.#cleanups.push(() => {
      if (server.pid && server.exitCode === null) process.kill(-server.pid, "SIGKILL");
      return exited;
    });
    for await (const line of createInterface(server.stdout)) {
      const address = /listening on (http:\S+)/.exec(line)?.[1];
      if (!address) continue;
      server.stdout.resume();
      return address;
    }
    throw new Error("code-server did not start.");
  }
}
