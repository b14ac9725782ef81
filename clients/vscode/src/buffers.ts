import type { Client, Handlers, ParamsOf, TextRange, WorkspaceEdit } from "pi-rpc-client";
import * as vscode from "vscode";

/** How long after a change a language server may take. The server allows 2 s. */
const DIAGNOSTICS_PATIENCE_MS = 1500;

export type Attachment = NonNullable<ParamsOf<"session/prompt">["attachments"]>[number];

export function isShared({ uri }: vscode.TextDocument): boolean {
  return uri.scheme === "file" || uri.scheme === "untitled";
}

export function toWire({ start, end }: vscode.Range): TextRange {
  return {
    start: { line: start.line, character: start.character },
    end: { line: end.line, character: end.character },
  };
}

export function openDocument(uri: vscode.Uri): vscode.TextDocument | undefined {
  return vscode.workspace.textDocuments.find((each) => each.uri.toString() === uri.toString());
}

/** Lets the agent read and edit what is in the editor, saved or not. */
export class Buffers {
  readonly #versions = new WeakMap<vscode.TextDocument, number>();
  /** When each document changed, for those whose diagnostics have not been heard of since. */
  readonly #unchecked = new Map<string, number>();

  readonly handlers: Handlers = {
    applyEdit: ({ edit }) => applyEdit(edit),
    save: async ({ uri }) => {
      await openDocument(vscode.Uri.parse(uri))?.save();
      return {};
    },
    diagnostics: async ({ uri }) => {
      const target = vscode.Uri.parse(uri);
      await this.#checked(target.toString());
      const diagnostics = vscode.languages.getDiagnostics(target);
      return {
        diagnostics: diagnostics.map(({ range, message, severity, source }) => ({
          range: toWire(range),
          message,
          severity: severity + 1, // VS Code counts from 0, and LSP from 1.
          source,
        })),
      };
    },
  };

  sync(client: Client): vscode.Disposable {
    const open = (document: vscode.TextDocument) => {
      if (!isShared(document)) return;
      const { uri, version } = document;
      this.#versions.set(document, version);
      const textDocument = { uri: uri.toString(), version, text: document.getText() };
      client.notify("textDocument/didOpen", { textDocument });
    };
    const tell = (method: "textDocument/didSave" | "textDocument/didClose") => {
      return (document: vscode.TextDocument) => {
        const textDocument = { uri: document.uri.toString() };
        if (isShared(document)) client.notify(method, { textDocument });
      };
    };
    vscode.workspace.textDocuments.forEach(open);
    return vscode.Disposable.from(
      vscode.workspace.onDidOpenTextDocument(open),
      vscode.workspace.onDidChangeTextDocument((event) => this.#change(client, event)),
      vscode.workspace.onDidSaveTextDocument(tell("textDocument/didSave")),
      vscode.workspace.onDidCloseTextDocument(tell("textDocument/didClose")),
      vscode.languages.onDidChangeDiagnostics(({ uris }) => {
        for (const uri of uris) this.#unchecked.delete(uri.toString());
      }),
    );
  }

  #change(client: Client, { document, contentChanges }: vscode.TextDocumentChangeEvent): void {
    const { version } = document;
    // The event also fires when a document only becomes dirty or clean.
    if (!isShared(document) || this.#versions.get(document) === version) return;
    const uri = document.uri.toString();
    this.#versions.set(document, version);
    if (document.languageId !== "plaintext") this.#unchecked.set(uri, Date.now());
    client.notify("textDocument/didChange", {
      textDocument: { uri, version },
      // A switch between LF and CRLF lists no changes.
      contentChanges: contentChanges.length
        ? contentChanges.map(({ range, text }) => ({ range: toWire(range), text }))
        : [{ text: document.getText() }],
    });
  }

  /** Resolves once a language server has looked at the last change, or has had its time. */
  async #checked(uri: string): Promise<void> {
    const patience = (this.#unchecked.get(uri) ?? 0) + DIAGNOSTICS_PATIENCE_MS - Date.now();
    if (patience <= 0) return;
    let listener: vscode.Disposable | undefined;
    await new Promise<void>((resolve) => {
      setTimeout(resolve, patience);
      listener = vscode.languages.onDidChangeDiagnostics(({ uris }) => {
        if (uris.some((each) => each.toString() === uri)) resolve();
      });
    });
    listener?.dispose();
  }
}

async function applyEdit({ documentChanges }: WorkspaceEdit) {
  const edit = new vscode.WorkspaceEdit();
  for (const { textDocument, edits } of documentChanges) {
    const uri = vscode.Uri.parse(textDocument.uri);
    if (openDocument(uri)?.version !== textDocument.version) return { applied: false };
    for (const { range, newText } of edits) {
      const { start, end } = range;
      const target = new vscode.Range(start.line, start.character, end.line, end.character);
      edit.replace(uri, target, newText);
    }
  }
  return { applied: await vscode.workspace.applyEdit(edit) };
}
