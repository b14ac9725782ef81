// How the extension words things, and the small ways in which it speaks to the user.
import * as vscode from "vscode";

/** Keeps `$(name)` in a label from being drawn as an icon. */
export function literal(text: string): string {
  return text.replaceAll("$(", "\\$(");
}

export function counted(count: number, noun: string): string {
  return `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;
}

/** With `unknown`, some tokens have no price, so the amount is not the whole. */
export function dollars(amount: number, unknown = false): string {
  if (unknown && !amount) return "price unknown";
  return `${unknown ? "at least " : ""}$${amount.toFixed(amount && amount < 0.1 ? 3 : 2)}`;
}

export async function confirm(question: string, detail: string, yes: string): Promise<boolean> {
  return !!(await vscode.window.showWarningMessage(question, { modal: true, detail }, yes));
}

/** Shows a notification, with a button for each command. It draws any link that is in `text`. */
export function offer(text: string, buttons: Record<string, string> = {}, ...args: unknown[]) {
  void vscode.window.showInformationMessage(text, ...Object.keys(buttons)).then((choice) => {
    const command = choice && buttons[choice];
    return command && vscode.commands.executeCommand(command, ...args);
  });
}
