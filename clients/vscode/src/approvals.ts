import type { Approval, ApprovalRequest } from "pi-rpc-client";
import * as vscode from "vscode";
import type { Question } from "./messages.js";
import type { Proposals } from "./proposals.js";

type Decision = Approval["decision"];

interface Pending {
  request: ApprovalRequest;
  decide: (decision: Decision) => void;
}

/** The call that waits for the user's word. The server asks about one at a time. */
export class Approvals {
  readonly #changed = new vscode.EventEmitter<void>();
  readonly onDidChange = this.#changed.event;
  #pending: Pending | undefined;
  /** Opening and closing editors take time, and must not overtake each other. */
  #editors: Promise<unknown> = Promise.resolve();

  constructor(private readonly proposals: Proposals) {}

  get question(): Question | undefined {
    if (!this.#pending) return undefined;
    const {
      questionId: id,
      toolName,
      title,
      args,
      change,
      always,
      caution,
      parent,
    } = this.#pending.request;
    const asked = { id, title, always, caution };
    if (change) return asked;
    const isCommand = toolName === "bash" && typeof args.command === "string";
    return isCommand
      ? { ...asked, title: parent ? title : "Run this command", detail: String(args.command) }
      : { ...asked, detail: JSON.stringify(args, null, 2) };
  }

  async ask(request: ApprovalRequest, signal: AbortSignal) {
    const decision = await new Promise<Decision>((decide) => {
      signal.addEventListener("abort", () => decide("deny"));
      this.#pending = { request, decide };
      this.#changed.fire();
      this.showProposal();
    });
    this.#pending = undefined;
    this.#changed.fire();
    this.#inTurn(() => this.proposals.close());
    return { decision };
  }

  /** With `id`, a late click cannot answer the next question. */
  answer(decision: Decision, id?: string): void {
    if (id === undefined || id === this.question?.id) this.#pending?.decide(decision);
  }

  showProposal(): void {
    const { change, patch } = this.#pending?.request ?? {};
    if (change) this.#inTurn(() => this.proposals.show(change, patch));
  }

  #inTurn(step: () => Promise<void>): void {
    this.#editors = this.#editors.then(step).catch((error: unknown) => {
      void vscode.window.showErrorMessage(`Cannot show the proposed change: ${String(error)}`);
    });
  }
}
