import { readFile } from "node:fs/promises";
import { resolve } from "node:path";
import type { FileDiff } from "pi-rpc-client";
import * as vscode from "vscode";
import { openDocument } from "./buffers.js";
import { sidesOf } from "./sides.js";
import type { Texts } from "./texts.js";

/** What was done to the files under `cwd`. */
export interface Work {
  cwd: string;
  files: FileDiff[];
}

type Row = [label: vscode.Uri, left: vscode.Uri | undefined, right: vscode.Uri | undefined];

/** Shows the changes of many files in one editor. */
export class Changes {
  constructor(private readonly texts: Texts) {}

  /** With `editable`, the right side is the file itself wherever the change is still in it. */
  async show(title: string, { cwd, files }: Work, { editable = false } = {}): Promise<void> {
    const rowOf = async ({ path, status, patch }: FileDiff): Promise<Row> => {
      const file = vscode.Uri.file(resolve(cwd, path));
      if (patch === undefined) {
        const why = "It is binary or too large, or none of its lines changed.";
        return this.#row(path, "", `The file was ${status}. ${why}\n`);
      }
      const { before, after, whole } = sidesOf(patch, await textOf(file));
      const isOwn = editable && whole && status !== "deleted";
      // Two sides with different paths are drawn as a rename.
      const [label, left, right] = this.#row(isOwn ? file.path : path, before, after);
      return [
        label,
        status === "added" ? undefined : left,
        status === "deleted" ? undefined : isOwn ? file : right,
      ];
    };
    await this.#open(title, files, rowOf);
  }

  /** Shows how two private copies differ, in the files that either has changed. */
  async compare(title: string, left: Work, right: Work): Promise<void> {
    const paths = [...new Set([...left.files, ...right.files].map(({ path }) => path))].sort();
    await this.#open(title, paths, async (path) => {
      const read = ({ cwd }: Work) => textOf(vscode.Uri.file(resolve(cwd, path)));
      const [one, other] = await Promise.all([read(left), read(right)]);
      return one === other ? undefined : this.#row(path, one, other);
    });
  }

  #row(path: string, left: string, right: string): Row {
    const shown = this.texts.add(path, right);
    return [shown, this.texts.add(path, left), shown];
  }

  async #open<Each>(title: string, all: Each[], rowOf: (each: Each) => Promise<Row | undefined>) {
    const rows: Row[] = [];
    for (const each of all) {
      const row = await rowOf(each);
      if (row) rows.push(row);
    }
    if (rows.length) await vscode.commands.executeCommand("vscode.changes", title, rows);
    else void vscode.window.showInformationMessage(`${title}: no file differs.`);
  }
}

/** Returns a file as the user would see it. One that is gone is empty. */
async function textOf(file: vscode.Uri): Promise<string> {
  const open = openDocument(file);
  if (open?.isDirty) return open.getText();
  return readFile(file.fsPath, "utf8").catch(() => "");
}
