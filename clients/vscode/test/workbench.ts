import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdir, mkdtemp, readFile, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { dirname, join, resolve } from "node:path";
import { createInterface } from "node:readline";
import type { TestContext } from "node:test";
import { promisify } from "node:util";
import { chromium, type FrameLocator, type Locator, type Page } from "playwright-core";

const { CODE_SERVER = "code-server", CHROMIUM = "/usr/bin/chromium" } = process.env;
const PATIENCE_MS = 90_000;

/** The packed extension in a real VS Code, in a scratch home with one project. */
export class Workbench {
  page!: Page;
  chat!: FrameLocator;
  icon!: Locator;
  readonly #cleanups: (() => unknown)[] = [];

  private constructor(readonly home: string) {}

  static async create(
    files: Record<string, string>,
    replies: unknown[],
    settings = {},
  ): Promise<Workbench> {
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
      ...settings,
    };
    await bench.write("data/Machine/settings.json", JSON.stringify(machine));
    await bench.write("data/User/settings.json", JSON.stringify(user));
    await bench.write("script.json", JSON.stringify(replies));
    for (const [name, text] of Object.entries(files)) await bench.write(`project/${name}`, text);
    return bench;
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
  installAgent(flags = '--scripted-model "$HOME/script.json"'): Promise<void> {
    // VS Code takes its PATH from a login shell, which drops ours.
    const path = `'${(process.env.PATH ?? "").replaceAll("'", "'\\''")}'`;
    const script = `#!/bin/sh\necho $$ > "$HOME/pid"\nPATH=${path} exec pi-rpc ${flags} "$@"\n`;
    return this.write("launch", script, 0o755);
  }

  async open(): Promise<void> {
    const address = await this.#serve();
    const browser = await chromium.launch({
      executablePath: CHROMIUM,
      args: ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
    });
    this.#cleanups.push(() => browser.close());
    this.page = await browser.newPage({ viewport: { width: 1280, height: 800 } });
    this.page.setDefaultTimeout(PATIENCE_MS);
    this.chat = this.page.frameLocator("iframe.webview").frameLocator("#active-frame");
    this.icon = this.page.locator(".activitybar").getByRole("tab", { name: "Pi", exact: true });
    await this.page.goto(`${address}?folder=${this.path("project")}`, { waitUntil: "commit" });
  }

  async close(): Promise<void> {
    for (const cleanup of this.#cleanups.reverse()) await cleanup();
    await rm(this.home, { recursive: true, maxRetries: 10 });
  }

  /** Subtests that each leave a screenshot. Each builds on the last, so a failure ends them. */
  steps(t: TestContext): (name: string, body: () => Promise<void>) => Promise<void> {
    let failed = false;
    return async (name, body) => {
      if (failed) return;
      failed = true;
      await t.test(name, { timeout: 180_000 }, async () => {
        await body();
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
    const picker = this.page.locator(".quick-input-widget");
    await picker.locator("input[type=text]").fill(typed);
    await picker.locator(".monaco-list-row", { hasText: label }).first().click();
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
    return this.chat.getByLabel("Message").evaluate(async (box: HTMLTextAreaElement, expected) => {
      while (box.value !== expected) await new Promise(requestAnimationFrame);
    }, text);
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
    const data = ["--user-data-dir", this.path("data")];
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
