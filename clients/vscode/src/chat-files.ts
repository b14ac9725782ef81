// The files and commands that the chat names: suggestions for them, and links to them.
import { homedir } from "node:os";
import { resolve } from "node:path";
import type { Client } from "pi-rpc-client";
import * as vscode from "vscode";
import type { Completion } from "./messages.js";

export async function completions(client: Client, typed: string): Promise<Completion[]> {
  const query = typed.slice(1);
  if (typed.startsWith("@")) {
    const { files } = await client.request("files/search", { query });
    return files.map(({ path }) => ({ text: `@${path}` }));
  }
  const { commands } = await client.request("commands/list", {});
  return commands
    .filter(({ name }) => name.toLowerCase().includes(query.toLowerCase()))
    .map(({ name, description }) => ({ text: `/${name}`, description }));
}

/** Opens a file. A model often gives only the end of a path, so that is looked for too. */
export async function openFile(client: Client, cwd: string, path: string, line?: number) {
  let uri = vscode.Uri.file(resolve(cwd, path.replace(/^~(?=\/)/, homedir)));
  const stat = await vscode.workspace.fs.stat(uri).then(undefined, () => undefined);
  if (stat && stat.type & vscode.FileType.Directory) {
    return vscode.commands.executeCommand("revealInExplorer", uri);
  }
  if (!stat) {
    const { files } = await client.request("files/search", { query: path });
    const paths = files.map((file) => file.path).filter((each) => each.endsWith(`/${path}`));
    if (!paths.length) throw new Error(`There is no file ${path}.`);
    const chosen = paths.length > 1 ? await vscode.window.showQuickPick(paths) : paths[0];
    if (!chosen) return;
    uri = vscode.Uri.file(resolve(cwd, chosen));
  }
  const selection = line ? new vscode.Range(line - 1, 0, line - 1, 0) : undefined;
  return vscode.commands.executeCommand("vscode.open", uri, { selection });
}
