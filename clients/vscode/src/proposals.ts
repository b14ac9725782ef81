import { basename } from "node:path";
import type { FileChange } from "pi-rpc-client";
import * as vscode from "vscode";
import type { Texts } from "./texts.js";

/** Shows a change before it is made. */
export class Proposals {
  constructor(private readonly texts: Texts) {}

  /** Opens the diff editor, or the patch itself for a binary or huge file. */
  async show({ path, before = "", after }: FileChange, patch = ""): Promise<void> {
    const name = basename(path);
    const { Active, Beside } = vscode.ViewColumn;
    // Covering the user's editor would swallow their keys, even with the focus preserved. And a
    // preview would close the preview tab that is there, with its undo history.
    const viewColumn = vscode.window.tabGroups.activeTabGroup.tabs.length ? Beside : Active;
    const options = { viewColumn, preview: false, preserveFocus: true };
    if (after === undefined) {
      const document = this.texts.add(`${name}.diff`, patch);
      await vscode.commands.executeCommand("vscode.open", document, options);
    } else {
      const sides = [this.texts.add(name, before), this.texts.add(name, after)];
      await vscode.commands.executeCommand("vscode.diff", ...sides, `${name} (proposed)`, options);
    }
  }

  async close(): Promise<void> {
    const { scheme } = this.texts;
    const tabs = vscode.window.tabGroups.all.flatMap((group) => group.tabs);
    const ours = tabs.filter(({ input }) =>
      input instanceof vscode.TabInputTextDiff
        ? input.modified.scheme === scheme
        : input instanceof vscode.TabInputText && input.uri.scheme === scheme,
    );
    this.texts.clear();
    if (ours.length) await vscode.window.tabGroups.close(ours, true);
  }
}
