import { createHash } from "node:crypto";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import * as vscode from "vscode";

/**
 * The session file that was last used in this folder. It is kept in a file of our own, since a
 * browser stores the workspace's state late, and each tab overwrites all that another has stored.
 */
export class LastSession {
  readonly #file: string;
  #own: string | undefined;

  constructor(
    storage: vscode.Uri,
    private readonly log: vscode.OutputChannel,
  ) {
    const folder = vscode.workspace.workspaceFolders?.[0]?.uri.fsPath ?? "";
    const name = createHash("sha256").update(folder).digest("hex");
    this.#file = join(storage.fsPath, "last-session", name);
  }

  /** Returns this window's own, if it has had one. */
  get(): string | undefined {
    try {
      return this.#own ?? readFileSync(this.#file, "utf8");
    } catch {
      return undefined;
    }
  }

  set(session: string): void {
    this.#own = session;
    try {
      mkdirSync(dirname(this.#file), { recursive: true });
      writeFileSync(this.#file, session);
    } catch (error) {
      this.log.appendLine(`Cannot note the session for the next reload: ${String(error)}`);
    }
  }
}
