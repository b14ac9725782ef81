import { join } from "node:path";
import * as vscode from "vscode";
import { Agent } from "./agent.js";
import { Approvals } from "./approvals.js";
import { Attempts } from "./attempts.js";
import { Changes } from "./changes.js";
import { Chat } from "./chat.js";
import { commands } from "./commands.js";
import { Dialogs } from "./dialogs.js";
import { DraftStore } from "./draft-store.js";
import { LastSession } from "./last-session.js";
import { Proposals } from "./proposals.js";
import { Restores } from "./restore.js";
import { statusItem } from "./status.js";
import { Texts } from "./texts.js";
import { SessionTree } from "./tree.js";
import { signalWaiting } from "./waiting.js";

let active: Agent | undefined;

export function activate(context: vscode.ExtensionContext): void {
  const log = vscode.window.createOutputChannel("Pi");
  const proposed = new Texts("pi-rpc");
  const changed = new Texts("pi-rpc-changes");
  const changes = new Changes(changed);
  const approvals = new Approvals(new Proposals(proposed));
  const dialogs = new Dialogs();
  const agent = new Agent(new LastSession(context.globalStorageUri, log), log, {
    approve: (request, signal) => approvals.ask(request, signal),
    dialog: (dialog, signal) => dialogs.ask(dialog, signal),
  });
  const drafts = new DraftStore(
    join(context.globalStorageUri.fsPath, "drafts"),
    vscode.workspace.workspaceFolders?.[0]?.uri.fsPath ?? "",
    (error) => log.appendLine(`Cannot keep the draft for the next reload: ${String(error)}`),
  );
  const chat = new Chat(context, drafts, agent, approvals, dialogs);
  const attempts = new Attempts(agent, chat, changes, context.workspaceState);
  const restores = new Restores(agent);
  const tree = new SessionTree(agent);
  active = agent;
  approvals.showProposal(); // With no question, this closes any diff that a reload has left.

  context.subscriptions.push(
    log,
    statusItem(agent),
    proposed.register(),
    changed.register(),
    tree.view,
    signalWaiting(approvals, dialogs, tree.view),
    vscode.window.registerWebviewViewProvider("piRpc.chat", chat, {
      webviewOptions: { retainContextWhenHidden: true },
    }),
    // Of several tabs on one folder, the one that is reloaded is the one that last had the focus.
    vscode.window.onDidChangeWindowState(({ focused }) => focused && agent.remember()),
    ...commands({ agent, chat, approvals, attempts, restores, changes }),
  );
}

export async function deactivate(): Promise<void> {
  await active?.close();
}
