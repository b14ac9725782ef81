import * as vscode from "vscode";

/** Read-only documents, under a scheme of their own. */
export class Texts implements vscode.TextDocumentContentProvider {
  readonly #texts = new Map<string, string>();
  /** Tabs outlive a reload, and must not be given the text of a later document. */
  #count = Date.now();

  constructor(readonly scheme: string) {}

  register(): vscode.Disposable {
    return vscode.workspace.registerTextDocumentContentProvider(this.scheme, this);
  }

  provideTextDocumentContent(uri: vscode.Uri): string {
    return this.#texts.get(uri.toString()) ?? "";
  }

  /** Returns the address of a new document. Its `path` gives it a title and a language. */
  add(path: string, text: string): vscode.Uri {
    const { scheme } = this;
    const query = `${++this.#count}`;
    const uri = vscode.Uri.from({ scheme, path: path.replace(/^\/*/, "/"), query });
    this.#texts.set(uri.toString(), text);
    return uri;
  }

  clear(): void {
    this.#texts.clear();
  }
}
