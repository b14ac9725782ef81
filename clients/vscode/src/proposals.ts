import { basename } from "node:path";
import type { FileChange } from "pi-rpc-client";
import * as vscode from "vscode";

export const SCHEME = "pi-rpc";

/** Read-only documents that show a change before it is made. */
export class Proposals implements vscode.TextDocumentContentProvider {
  readonly #texts = new Map<string, string>();
  #count = 0;

  provideTextDocumentContent(uri: vscode.Uri): string {
    return this.#texts.get(uri.toString()) ?? "";
  }

  /** Opens the diff editor, or the patch itself for a binary or huge file. */
  async show({ path, before = "", after }: FileChange, patch = ""): Promise<void> {
    const name = basename(path);
    // Focus stays put, so that keys meant for the chat or a file do not land here.
    const options = { preview: true, preserveFocus: true };
    if (after === undefined) {
      await vscode.window.showTextDocument(this.#document(`${name}.diff`, patch), options);
    } else {
      const sides = [this.#document(name, before), this.#document(name, after)];
      await vscode.commands.executeCommand("vscode.diff", ...sides, `${name} (proposed)`, options);
    }
  }

  async close(): Promise<void> {
    const tabs = vscode.window.tabGroups.all.flatMap((group) => group.tabs);
    const ours = tabs.filter(({ input }) =>
      input instanceof vscode.TabInputTextDiff
        ? input.modified.scheme === SCHEME
        : input instanceof vscode.TabInputText && input.uri.scheme === SCHEME,
    );
    this.#texts.clear();
    if (ours.length) await vscode.window.tabGroups.close(ours, true);
  }

  #document(name: string, text: string): vscode.Uri {
    const uri = vscode.Uri.from({ scheme: SCHEME, path: `/${name}`, query: `${++this.#count}` });
    this.#texts.set(uri.toString(), text);
    return uri;
  }
}
