import * as vscode from "vscode";
import type { Agent } from "./agent.js";
import { literal } from "./words.js";

/** The model, and how full its context is. With no usable model, it offers a sign-in. */
export function statusItem(agent: Agent): vscode.Disposable {
  const item = vscode.window.createStatusBarItem("model", vscode.StatusBarAlignment.Right);
  item.name = "Pi Model";
  let shown: unknown;
  const listener = agent.onDidChange(() => {
    const state = agent.view?.state;
    if (!state || state === shown) return;
    shown = state;
    const { tokens, percent, contextWindow } = state.contextUsage ?? {};
    const icon = state.phase === "idle" ? "$(comment-discussion)" : "$(loading~spin)";
    const use = percent === undefined ? "" : ` · ${percent.toFixed(percent < 10 ? 1 : 0)}%`;
    item.text = `${icon} ${literal(state.model?.name ?? "No model")}${use}`;
    item.command = "piRpc.pickModel";
    item.tooltip =
      tokens && contextWindow
        ? `Context: ${tokens.toLocaleString()} of ${contextWindow.toLocaleString()} tokens`
        : "Choose a model";
    if (state.modelProblem) {
      item.text = "$(key) Sign in to use Pi";
      item.command = "piRpc.signIn";
      item.tooltip = state.modelProblem.message;
    }
    item.show();
  });
  return vscode.Disposable.from(item, listener);
}
