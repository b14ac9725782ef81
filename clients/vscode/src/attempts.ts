import { isRpcError, type Attempt } from "pi-rpc-client";
import * as vscode from "vscode";
import type { Agent } from "./agent.js";
import type { Changes, Work } from "./changes.js";
import type { Chat } from "./chat.js";
import { watchDirtyBuffers } from "./dirty-buffers.js";
import { confirm, counted, dollars, literal, offer } from "./words.js";

const MAX_COUNT = 20;
const CHECK_KEY = "attemptsCheck";

/** A session that works in a private copy. */
interface Copy {
  sessionId: string;
  name: string;
  attempt?: Attempt;
}

/**
 * The commands for attempts. Each takes a session's id. Without one it acts on the current session
 * if that is in a private copy, and otherwise asks which attempt.
 */
export class Attempts {
  constructor(
    private readonly agent: Agent,
    private readonly chat: Chat,
    private readonly changes: Changes,
    private readonly memory: vscode.Memento,
  ) {}

  /** Tries what is in the input box, or asks for a prompt if that is empty. */
  async start(): Promise<void> {
    const client = await this.agent.client();
    const ask = (options: vscode.InputBoxOptions) =>
      vscode.window.showInputBox({ title: "Start Attempts", ignoreFocusOut: true, ...options });
    const count = await ask({
      prompt: "How many? Each works in a private copy, and costs as much as a run.",
      value: "3",
      validateInput: (text) =>
        /^\d+$/.test(text) && +text >= 1 && +text <= MAX_COUNT
          ? undefined
          : `Give a number from 1 to ${MAX_COUNT}.`,
    });
    if (!count) return;
    const check = await ask({
      prompt: "The smallest change that passes is applied, and the others are thrown away.",
      placeHolder: "A check, such as pytest -q. Leave it empty to choose yourself",
      value: this.memory.get(CHECK_KEY),
    });
    if (check === undefined) return;
    void this.memory.update(CHECK_KEY, check);
    const input = this.chat.takeDraft();
    if (!input.text.trim()) input.text = (await ask({ prompt: "What should they do?" })) ?? "";
    if (!input.text.trim()) {
      this.chat.restoreDraft(input);
      return;
    }
    const checked = check.trim() ? { check, discardLosers: true } : {};
    try {
      await client.request("session/attempts", { ...input, count: +count, ...checked });
    } catch (error) {
      this.chat.restoreDraft(input);
      throw error;
    }
  }

  async show(sessionId?: string): Promise<void> {
    const copy = await this.#one(sessionId, "Show an attempt's changes");
    if (copy) await this.changes.show(copy.name, await this.#work(copy));
  }

  async compare(): Promise<void> {
    const copies = await this.#several("Tick one to see its changes, or two to compare them");
    const [left, right] = copies;
    if (copies.length > 2) throw new Error("Only two attempts can be compared at a time.");
    if (!left) return;
    if (!right) return this.show(left.sessionId);
    const title = `${left.name} ↔ ${right.name}`;
    await this.changes.compare(title, await this.#work(left), await this.#work(right));
  }

  /** The attempt stays open, so that an undo loses nothing. */
  async apply(id?: string): Promise<void> {
    const copy = await this.#one(id, "Apply an attempt");
    if (!copy) return;
    const { sessionId, name, attempt } = copy;
    const client = await this.agent.client();
    const preview = await client.request("session/apply", { sessionId, dryRun: true });
    const allowProtected = !!preview.protected?.length;
    if (allowProtected) {
      const question = `${name} changes files that can grant rights or run by themselves.`;
      if (!(await confirm(question, preview.protected?.join("\n") ?? "", "Apply"))) return;
    }
    const { worktree } = await client.request("session/state", { sessionId });
    const follow = await watchDirtyBuffers();
    const { applied } = await client.request("session/apply", { sessionId, allowProtected });
    if (worktree) await follow(worktree.source, applied);
    if (!applied.length) {
      offer(`${name} has nothing to apply.`);
      return;
    }
    offer(`${name} is applied: ${counted(applied.length, "file")}.`, {
      Undo: "piRpc.undoRestore",
      ...(attempt && { "Discard Attempts...": "piRpc.discardAttempt" }),
    });
  }

  async discard(id?: string): Promise<void> {
    const named = this.#named(id);
    const copies = named ? [named] : await this.#several("Tick the attempts to discard", true);
    const losses = [];
    for (const copy of copies) {
      const { length } = (await this.#work(copy)).files;
      if (length) losses.push(`${copy.name}: ${counted(length, "file")}`);
    }
    const question = "Throw this unapplied work away for good?";
    if (losses.length && !(await confirm(question, losses.join("\n"), "Discard"))) return;
    const client = await this.agent.client();
    for (const { sessionId, attempt } of copies) {
      await client.request("session/discard", { sessionId });
      if (attempt) await client.request("session/close", { sessionId });
    }
  }

  get #open(): Copy[] {
    return (this.agent.view?.attempts ?? []).flatMap((attempt) => {
      const { sessionId, number } = attempt;
      return sessionId ? { sessionId, name: `Attempt ${number}`, attempt } : [];
    });
  }

  #named(id: string | undefined): Copy | undefined {
    const { sessionId, worktree } = this.agent.view?.state ?? {};
    if (id === undefined) {
      return worktree && sessionId && !this.#open.length
        ? { sessionId, name: "The private copy" }
        : undefined;
    }
    const copy = this.#open.find((each) => each.sessionId === id);
    if (!copy) throw new Error("That attempt is closed.");
    return copy;
  }

  async #one(id: string | undefined, placeHolder: string): Promise<Copy | undefined> {
    return (
      this.#named(id) ?? (await vscode.window.showQuickPick(this.#items(), { placeHolder }))?.copy
    );
  }

  async #several(placeHolder: string, picked = false): Promise<Copy[]> {
    const items = this.#items().map((item) => ({ ...item, picked }));
    const choices = await vscode.window.showQuickPick(items, { placeHolder, canPickMany: true });
    return choices?.map(({ copy }) => copy) ?? [];
  }

  #items() {
    if (!this.#open.length) {
      throw new Error('No attempt is open. "Resume Session" lists the private copies that remain.');
    }
    return this.#open.map((copy) => {
      const { status, size, usage, model, text = "" } = copy.attempt ?? {};
      const facts = [
        status,
        size && `${counted(size.files, "file")}, +${size.added} −${size.removed}`,
        usage && dollars(usage.cost.total, usage.cost.unknown),
        model,
      ];
      const description = facts.filter(Boolean).join(" · ");
      return { label: copy.name, description, detail: literal(text.split("\n")[0] ?? ""), copy };
    });
  }

  async #work({ sessionId, name }: Copy): Promise<Work> {
    const client = await this.agent.client();
    try {
      const { cwd } = await client.request("session/state", { sessionId });
      return { cwd, ...(await client.request("session/diff", { sessionId })) };
    } catch (error) {
      throw isRpcError(error, "NotFound") ? new Error(`${name} is closed.`) : error;
    }
  }
}
