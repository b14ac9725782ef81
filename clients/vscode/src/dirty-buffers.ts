// VS Code does not reload a buffer that it counts as unsaved, and its next save overwrites the file.
import { readFile } from "node:fs/promises";
import { resolve } from "node:path";
import * as vscode from "vscode";
import { openDocument } from "./buffers.js";

/**
 * Call this before the server replaces files. Call what it returns afterwards, with those files, so
 * that no save brings their earlier text back.
 */
export async function watchDirtyBuffers() {
  // The server goes by the text, so to it these are saved, and it changes only their files.
  const seemSaved = new Map<vscode.TextDocument, number>();
  for (const document of vscode.workspace.textDocuments) {
    if (document.isDirty && (await storedText(document)) === document.getText()) {
      seemSaved.set(document, document.version);
    }
  }
  return async (cwd: string, paths: string[]): Promise<void> => {
    for (const path of paths) {
      const document = openDocument(vscode.Uri.file(resolve(cwd, path)));
      if (!document?.isDirty) continue;
      const stored = await storedText(document);
      if (seemSaved.get(document) === document.version) await replace(document, stored ?? "");
      // Left unsaved, it would be older than its file, and its next save would be a conflict.
      if (stored === document.getText()) await document.save();
    }
  };
}

async function storedText({ uri, encoding }: vscode.TextDocument): Promise<string | undefined> {
  if (uri.scheme !== "file") return undefined;
  try {
    return await vscode.workspace.decode(await readFile(uri.fsPath), { encoding });
  } catch {
    return undefined; // It is gone, or is not text.
  }
}

async function replace(document: vscode.TextDocument, text: string): Promise<void> {
  const edit = new vscode.WorkspaceEdit();
  edit.replace(document.uri, new vscode.Range(0, 0, document.lineCount, 0), text);
  await vscode.workspace.applyEdit(edit);
}
