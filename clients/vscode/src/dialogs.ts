import type { Dialog, DialogAnswer } from "pi-rpc-client";
import * as vscode from "vscode";

/**
 * The questions of the server's extensions, oldest first. The chat shows them, since a quick pick
 * has room for one line of a message, and an input box for one line of an answer.
 */
export class Dialogs {
  readonly #changed = new vscode.EventEmitter<void>();
  readonly onDidChange = this.#changed.event;
  readonly #open = new Map<string, { dialog: Dialog; settle: (answer: DialogAnswer) => void }>();

  get first(): Dialog | undefined {
    return [...this.#open.values()][0]?.dialog;
  }

  async ask(dialog: Dialog, signal: AbortSignal): Promise<DialogAnswer> {
    const answer = await new Promise<DialogAnswer>((settle) => {
      signal.addEventListener("abort", () => settle({}));
      this.#open.set(dialog.questionId, { dialog, settle });
      this.#changed.fire();
    });
    this.#open.delete(dialog.questionId);
    this.#changed.fire();
    return answer;
  }

  answer(id: string, value: DialogAnswer["value"]): void {
    this.#open.get(id)?.settle({ value });
  }
}
