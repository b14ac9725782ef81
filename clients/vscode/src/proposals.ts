import { readFile } from "node:fs/promises";
import { basename } from "node:path";
import { applyPatch } from "diff";
import * as vscode from "vscode";
import { openDocument } from "./buffers.js";

export const SCHEME = "pi-rpc";

/** Read-only documents that show a change before it is made. */
export class Proposals implements vscode.TextDocumentContentProvider {
  readonly #texts = new Map<string, string>();
  #count = 0;

  provideTextDocumentContent(uri: vscode.Uri): string {
    return this.#texts.get(uri.toString()) ?? "";
  }

  /** Opens the diff editor, or the patch itself if it does not fit the file's text. */
  async show(patch: string, path: string | undefined): Promise<void> {
    const before = path === undefined ? "" : await currentText(path);
    const after = path !== undefined && patched(before, patch);
    const name = basename(path ?? "change");
    // Focus stays put, so that keys meant for the chat or a file do not land here.
    const options = { preview: true, preserveFocus: true };
    if (after === false) {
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

async function currentText(path: string): Promise<string> {
  const document = openDocument(vscode.Uri.file(path));
  return document?.isDirty ? document.getText() : readFile(path, "utf8").catch(() => "");
}

function patched(text: string, patch: string): string | false {
  // A patch from nothing fits any text, but it stands for the whole file.
  if (text && /^--- \/dev\/null$/m.test(patch)) return false;
  try {
    return applyPatch(text, patch);
  } catch {
    return false;
  }
}
