import { createHash } from "node:crypto";
import * as vscode from "vscode";

/** Read-only documents, under a scheme of their own. */
export class Texts implements vscode.TextDocumentContentProvider {
  readonly #texts = new Map<string, string>();

  constructor(readonly scheme: string) {}

  register(): vscode.Disposable {
    return vscode.workspace.registerTextDocumentContentProvider(this.scheme, this);
  }

  provideTextDocumentContent(uri: vscode.Uri): string {
    const text = this.#texts.get(uri.toString());
    // An empty side would make the whole file look new, and reverting that would empty it.
    if (text === undefined) throw new Error("This diff is from before a reload. Open it again.");
    return text;
  }

  /** Returns the address of a document. Its `path` gives it a title and a language. */
  add(path: string, text: string): vscode.Uri {
    const { scheme } = this;
    // Showing the same text again takes no more memory.
    const query = createHash("sha256").update(text).digest("hex");
    const uri = vscode.Uri.from({ scheme, path: path.replace(/^\/*/, "/"), query });
    this.#texts.set(uri.toString(), text);
    return uri;
  }

  clear(): void {
    this.#texts.clear();
  }
}
