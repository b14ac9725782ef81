import type { Approval, ApprovalRequest } from "pi-rpc-client";
import * as vscode from "vscode";
import type { Proposals } from "./proposals.js";

/** For this long after a diff opens, a click on its Allow was meant for the diff before. */
const DOUBLE_CLICK_MS = 500;

interface Pending {
  request: ApprovalRequest;
  decide: (approval: Approval) => void;
}

/** The calls that wait for the user's word. Attempts ask at once, and are shown in turn. */
export class Approvals {
  readonly #changed = new vscode.EventEmitter<void>();
  readonly onDidChange = this.#changed.event;
  readonly #pending = new Set<Pending>();
  /** Opening and closing editors take time, and must not overtake each other. */
  #editors: Promise<unknown> = Promise.resolve();
  /** The question whose diff has been open long enough to be answered there. */
  #reviewed: string | undefined;
  #arming: NodeJS.Timeout | undefined;

  constructor(private readonly proposals: Proposals) {}

  /** The one that has waited longest. */
  get request(): ApprovalRequest | undefined {
    return this.#first?.request;
  }

  async ask(request: ApprovalRequest, signal: AbortSignal): Promise<Approval> {
    return new Promise((resolve) => {
      const decide = (approval: Approval) => {
        const wasShown = this.#first === pending;
        this.#pending.delete(pending);
        if (wasShown) this.#showNext();
        resolve(approval);
      };
      const pending = { request, decide };
      signal.addEventListener("abort", () => decide({ decision: "deny" }));
      this.#pending.add(pending);
      if (this.#first === pending) this.#showNext();
    });
  }

  /** Takes the question's `id`, so that a late click cannot answer the next question. */
  answer(decision: Approval["decision"], id: string | undefined, reason?: string): void {
    if (id === this.request?.questionId) this.#first?.decide({ decision, reason });
  }

  /** Answers the question whose change is in the diff editor. */
  answerReviewed(decision: Approval["decision"]): void {
    this.answer(decision, this.#reviewed);
  }

  showProposal(): void {
    const { request } = this;
    this.#inTurn(async () => {
      this.#arm(undefined);
      await this.proposals.close();
      if (!request?.change || request !== this.request) return;
      await this.proposals.show(request.change, request.patch);
      this.#arming = setTimeout(() => this.#arm(request.questionId), DOUBLE_CLICK_MS);
    });
  }

  get #first(): Pending | undefined {
    return [...this.#pending][0];
  }

  #showNext(): void {
    this.#changed.fire();
    this.showProposal();
  }

  #arm(id: string | undefined): void {
    clearTimeout(this.#arming);
    this.#reviewed = id;
    void vscode.commands.executeCommand("setContext", "piRpc.reviewing", id !== undefined);
  }

  #inTurn(step: () => Promise<void>): void {
    this.#editors = this.#editors.then(step).catch((error: unknown) => {
      void vscode.window.showErrorMessage(`Cannot show the proposed change: ${String(error)}`);
    });
  }
}
