import * as vscode from "vscode";
import type { Agent } from "./agent.js";
import type { Approvals } from "./approvals.js";
import type { Attempts } from "./attempts.js";
import type { Changes } from "./changes.js";
import type { Chat } from "./chat.js";
import type { Row } from "./outline.js";
import type { Restores } from "./restore.js";
import { copyReply, exportSession, pickSession, rename } from "./sessions.js";
import { showCost, showJobs, takeOver } from "./sessions.js";
import { pickModel, pickPermissions, pickSandbox, pickThinking } from "./settings.js";
import { signIn, signOut } from "./sign-in.js";
import { offer } from "./words.js";

interface Parts {
  agent: Agent;
  chat: Chat;
  approvals: Approvals;
  attempts: Attempts;
  restores: Restores;
  changes: Changes;
}

type Commands = Record<string, (argument: unknown) => unknown>;

/** Registers every `piRpc.` command. What one throws is shown in the chat. */
export function commands(parts: Parts): vscode.Disposable[] {
  const { agent } = parts;
  const register = (table: Commands, startsAfresh: boolean) =>
    Object.entries(table).map(([name, run]) =>
      vscode.commands.registerCommand(`piRpc.${name}`, async (argument: unknown) => {
        try {
          if (startsAfresh) agent.report(undefined);
          if (isVeto(await run(argument))) throw new Error("An extension refused that.");
        } catch (error) {
          agent.report(error);
          // It may fail long after it began, when the user is typing in a file.
          await vscode.commands.executeCommand("piRpc.chat.focus", { preserveFocus: true });
        }
      }),
    );
  return [...register(editorCommands(parts), false), ...register(sessionCommands(parts), true)];
}

/** Those that leave the chat's problem where it is. */
function editorCommands({ agent, chat, approvals }: Parts): Commands {
  return {
    stop: () => agent.abort(),
    sendSelection: () =>
      vscode.window.activeTextEditor && chat.attach(vscode.window.activeTextEditor),
    allow: () => approvals.answerReviewed("allow"),
    deny: () => approvals.answerReviewed("deny"),
    showProposal: () => approvals.showProposal(),
    copyReply: () => copyReply(agent),
    openSettings,
  };
}

function sessionCommands({ agent, attempts, restores, changes }: Parts): Commands {
  const client = () => agent.client();
  const reload = async (done: string, params = {}) => {
    agent.adopt(await (await client()).request("session/reload", params));
    offer(done);
  };
  return {
    restart: () => agent.restart(),
    newSession: async () => (await client()).request("session/new", {}),
    resumeSession: () => pickSession(agent),
    takeOver: (path) => takeOver(agent, String(path)),
    forkSession: async (path) => (await client()).request("session/fork", { session: text(path) }),
    rename: () => rename(agent),
    export: () => exportSession(agent),
    retry: async () => (await client()).request("session/retry", {}),
    compact: async () => (await client()).request("session/compact", {}),
    reload: () => reload("The settings, instructions and extensions are reloaded."),
    trustProject: () =>
      reload("The project's .pi folder is trusted and loaded.", { trustProject: true }),
    showCost: () => showCost(agent),
    showJobs: () => showJobs(agent),

    signIn: async (provider) => {
      const signedIn = await signIn(agent, text(provider));
      if (signedIn && (await agent.state()).modelProblem) await pickModel(agent);
    },
    signOut: () => signOut(agent),
    pickModel: () => pickModel(agent),
    pickThinking: () => pickThinking(agent),
    pickPermissions: () => pickPermissions(agent),
    pickSandbox: () => pickSandbox(agent),

    branch: (row) => restores.branch(nodeOf(row)),
    branchAndRestore: (row) => restores.restore(nodeOf(row)),
    undoRestore: () => restores.undo(),
    showDiff: async () => {
      const { sessionId, cwd, worktree } = await agent.state();
      const params = { sessionId, fromStart: !worktree };
      const { files } = await (await client()).request("session/diff", params);
      const title = worktree ? "Unapplied Changes" : "Session Changes";
      await changes.show(title, { cwd, files }, { editable: !worktree });
    },

    startAttempts: () => attempts.start(),
    compareAttempts: () => attempts.compare(),
    showAttempt: (id) => attempts.show(text(id)),
    applyAttempt: (id) => attempts.apply(text(id)),
    discardAttempt: (id) => attempts.discard(text(id)),
  };
}

/** A menu passes its own context as the argument. */
function text(argument: unknown): string | undefined {
  return typeof argument === "string" ? argument : undefined;
}

function nodeOf(row: unknown): Row["node"] {
  if (!row) throw new Error("The session tree was changing. Choose the row again.");
  return (row as Row).node;
}

function isVeto(result: unknown): boolean {
  return (result as { vetoed?: boolean } | undefined)?.vetoed === true;
}

/** In a remote window or code-server, a machine's settings are only under Remote. */
function openSettings() {
  const page = vscode.env.remoteName ? "openRemoteSettings" : "openSettings";
  return vscode.commands.executeCommand(`workbench.action.${page}`, { query: "piRpc." });
}
