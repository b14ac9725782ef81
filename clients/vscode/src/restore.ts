import { isRpcError } from "pi-rpc-client";
import type { BranchResult, RestoreFile, TreeNode, UndoRestoreResult } from "pi-rpc-client";
import * as vscode from "vscode";
import type { Agent } from "./agent.js";
import { watchDirtyBuffers } from "./dirty-buffers.js";
import { confirm, counted, literal, offer } from "./words.js";

const EFFECTS = { added: "bring back", modified: "put back", deleted: "delete" };

/** Goes back in the session, with or without its files, and undoes that. */
export class Restores {
  /** For each restore of this window, the leaf that it left, by the leaf that it led to. */
  readonly #moves = new Map<string, string | null>();

  constructor(private readonly agent: Agent) {}

  /** Goes on from a reply, or from just before a prompt. */
  async branch(node: TreeNode): Promise<BranchResult> {
    return (await this.agent.client()).request("session/branch", targetOf(node));
  }

  /** Does the same, and puts back the files that the user chooses. Undefined if they back out. */
  async restore(node: TreeNode): Promise<BranchResult | undefined> {
    const client = await this.agent.client();
    const { sessionId, cwd } = await this.agent.state();
    const target = { sessionId, ...targetOf(node) };
    const preview = async () =>
      (await client.request("session/branch", { ...target, dryRun: true })).files ?? [];
    const files = await preview();
    const chosen = files.length ? await chooseFiles(files) : [];
    if (!chosen) return undefined;
    if (files.length && !chosen.length) return client.request("session/branch", target);

    const leftOut = files.some((file) => file.action !== "skip" && !chosen.includes(file));
    const paths = leftOut ? chosen.map(({ path }) => path) : undefined;
    // Forcing covers every file, so it is agreed only if none has become a conflict since.
    const agreed = conflictsIn(chosen);
    const conflicts = agreed.length ? conflictsIn(await preview()) : [];
    const isAgreed = (path: string) => agreed.includes(path) || (paths && !paths.includes(path));
    const { leafId: left } = await this.agent.state();
    const follow = await watchDirtyBuffers();
    const result = await forcedIfConfirmed(
      (force) => client.request("session/branch", { ...target, restoreFiles: true, paths, force }),
      agreed.length > 0 && conflicts.every(isAgreed),
    );
    if (!result || result.vetoed) return result;
    if (result.restored?.length) this.#moves.set(`${sessionId} ${result.leafId ?? ""}`, left);
    await follow(cwd, result.restored ?? []);
    announce(result, "Restored", { Undo: "piRpc.undoRestore" });
    return result;
  }

  /** Undoes the last restore or apply. The conversation follows, unless it has gone on since. */
  async undo(): Promise<BranchResult | undefined> {
    const client = await this.agent.client();
    const { sessionId, leafId, cwd, worktree } = await this.agent.state();
    const follow = await watchDirtyBuffers();
    const result = await forcedIfConfirmed((force) =>
      client.request("session/undoRestore", { sessionId, force }),
    );
    if (!result) return undefined;
    const { entryId } = result;
    const here = `${sessionId} ${leafId ?? ""}`;
    const follows = !!entryId && this.#moves.get(here) === entryId && this.#moves.delete(here);
    const moved = follows ? await client.request("session/branch", { entryId }) : undefined;
    await follow(worktree?.source ?? cwd, result.restored);
    announce(result, "Undone: put back");
    return moved;
  }
}

function targetOf({ id, role }: TreeNode) {
  return { entryId: id, position: role === "user" ? "before" : "at" } as const;
}

function conflictsIn(files: RestoreFile[]): string[] {
  return files.filter(({ action }) => action === "conflict").map(({ path }) => path);
}

async function chooseFiles(files: RestoreFile[]): Promise<RestoreFile[] | undefined> {
  const advice = { restore: "", conflict: "Tick it to overwrite it.", skip: "It stays as it is." };
  const choices = await vscode.window.showQuickPick(
    files.map((file) => ({
      label: literal(file.path),
      description: file.action === "skip" ? "cannot be restored" : EFFECTS[file.status],
      detail: file.reason && `$(warning) ${literal(file.reason)} ${advice[file.action]}`,
      picked: file.action === "restore",
      file,
    })),
    {
      title: "Restore Files",
      placeHolder: "Untick the files to leave as they are",
      canPickMany: true,
      ignoreFocusOut: true,
    },
  );
  return choices?.map(({ file }) => file).filter(({ action }) => action !== "skip");
}

async function forcedIfConfirmed<Result>(
  request: (force: boolean) => Promise<Result>,
  force = false,
): Promise<Result | undefined> {
  try {
    return await request(force);
  } catch (error) {
    if (force || !isRpcError(error, "Conflict")) throw error;
    const detail = `${error.message}\n\nWhatever is overwritten is backed up first.`;
    const confirmed = await confirm("Put the files back anyway?", detail, "Overwrite");
    return confirmed ? request(true) : undefined;
  }
}

function announce(
  { restored = [], notRestored }: BranchResult | UndoRestoreResult,
  verb: string,
  buttons = {},
): void {
  if (restored.length) offer(`${verb} ${counted(restored.length, "file")}.`, buttons);
  // Not in a notification, which would draw a link that is in a file's name.
  if (notRestored?.length) throw new Error(`Could not restore ${notRestored.join(", ")}.`);
}
