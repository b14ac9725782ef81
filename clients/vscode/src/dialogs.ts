import type { Dialog, DialogAnswer } from "pi-rpc-client";
import * as vscode from "vscode";

/** Puts the question of one of the server's extensions to the user. */
export async function dialog(question: Dialog, signal: AbortSignal): Promise<DialogAnswer> {
  const { kind, title, message, options = [] } = question;
  const source = new vscode.CancellationTokenSource();
  signal.addEventListener("abort", () => source.cancel());
  const shown = { title, ignoreFocusOut: true };
  const pick = (choices: string[]) =>
    vscode.window.showQuickPick(choices, { ...shown, placeHolder: message }, source.token);
  if (kind === "confirm") return { value: (await pick(["Yes", "No"])) === "Yes" };
  if (kind === "select") return { value: await pick(options) };
  const text = kind === "editor" ? { value: message } : { prompt: message };
  return { value: await vscode.window.showInputBox({ ...shown, ...text }, source.token) };
}
