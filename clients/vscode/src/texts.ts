import { createHmac, randomUUID } from "node:crypto";
import * as vscode from "vscode";

/** Read-only documents, under a scheme of their own. */
export class Texts implements vscode.TextDocumentContentProvider {
  readonly #texts = new Map<string, string>();
  /** Tabs outlive a reload, and their empty documents must not stand in for new ones. */
  readonly #salt = randomUUID();

  constructor(readonly scheme: string) {}

  register(): vscode.Disposable {
    return vscode.workspace.registerTextDocumentContentProvider(this.scheme, this);
  }

  provideTextDocumentContent(uri: vscode.Uri): string {
    return this.#texts.get(uri.toString()) ?? "";
  }

  /** Returns the address of a document. Its `path` gives it a title and a language. */
  add(path: string, text: string): vscode.Uri {
    const { scheme } = this;
    // Showing the same text again takes no more memory.
    const query = createHmac("sha256", this.#salt).update(text).digest("hex");
    const uri = vscode.Uri.from({ scheme, path: path.replace(/^\/*/, "/"), query });
    this.#texts.set(uri.toString(), text);
    return uri;
  }

  clear(): void {
    this.#texts.clear();
  }
}
