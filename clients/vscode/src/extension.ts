import * as vscode from "vscode";
import { Agent } from "./agent.js";
import { Approvals } from "./approvals.js";
import { Chat } from "./chat.js";
import { Dialogs } from "./dialogs.js";
import type { Row } from "./outline.js";
import { pickModel, pickSession } from "./pickers.js";
import { Proposals, SCHEME } from "./proposals.js";
import { statusItem } from "./status.js";
import { announce, branch, SessionTree } from "./tree.js";

let active: Agent | undefined;

export function activate(context: vscode.ExtensionContext): void {
  const log = vscode.window.createOutputChannel("Pi");
  const proposals = new Proposals();
  const approvals = new Approvals(proposals);
  const dialogs = new Dialogs();
  const agent = new Agent(context.workspaceState, log, {
    approve: (request, signal) => approvals.ask(request, signal),
    dialog: (dialog, signal) => dialogs.ask(dialog, signal),
  });
  const chat = new Chat(context.extensionUri, agent, approvals, dialogs);
  active = agent;

  context.subscriptions.push(
    log,
    statusItem(agent),
    vscode.workspace.registerTextDocumentContentProvider(SCHEME, proposals),
    new SessionTree(agent).view,
    vscode.window.registerWebviewViewProvider("piRpc.chat", chat, {
      webviewOptions: { retainContextWhenHidden: true },
    }),
    ...Object.entries(commands(agent, chat, approvals)).map(([name, run]) =>
      vscode.commands.registerCommand(`piRpc.${name}`, async (row?: Row) => {
        try {
          if (isVeto(await run(row))) throw new Error("An extension refused that.");
        } catch (error) {
          agent.report(error);
          await vscode.commands.executeCommand("piRpc.chat.focus");
        }
      }),
    ),
  );
}

export async function deactivate(): Promise<void> {
  await active?.close();
}

function isVeto(result: unknown): boolean {
  return (result as { vetoed?: boolean } | undefined)?.vetoed === true;
}

function commands(
  agent: Agent,
  chat: Chat,
  approvals: Approvals,
): Record<string, (row?: Row) => unknown> {
  const client = () => {
    agent.report(undefined);
    return agent.client();
  };
  const goTo = async (row: Row | undefined, restoreFiles: boolean) => {
    if (!row) throw new Error("The session tree was changing. Choose the row again.");
    const result = await branch(await client(), row.node, restoreFiles);
    if (result?.editorText) chat.compose(result.editorText);
    if (result) announce(result);
    return result;
  };
  return {
    stop: () => agent.abort(),
    restart: () => agent.restart(),
    sendSelection: () =>
      vscode.window.activeTextEditor && chat.attach(vscode.window.activeTextEditor),
    allow: () => approvals.answer("allow"),
    deny: () => approvals.answer("deny"),
    showProposal: () => approvals.showProposal(),
    newSession: async () => (await client()).request("session/new", {}),
    resumeSession: async () => pickSession(await client()),
    pickModel: async () => pickModel(await client()),
    compact: async () => (await client()).request("session/compact", {}),
    trustProject: () => agent.trustProject(),
    branch: (row) => goTo(row, false),
    branchAndRestore: (row) => goTo(row, true),
    openSettings: () => vscode.commands.executeCommand("workbench.action.openSettings", "piRpc."),
  };
}
