import * as vscode from "vscode";
import type { Agent } from "./agent.js";
import { literal } from "./pickers.js";

/** The model, and how full its context is. */
export function statusItem(agent: Agent): vscode.Disposable {
  const item = vscode.window.createStatusBarItem("model", vscode.StatusBarAlignment.Right);
  item.name = "Pi Model";
  item.command = "piRpc.pickModel";
  let shown: unknown;
  const listener = agent.onDidChange(() => {
    const state = agent.view?.state;
    if (!state || state === shown) return;
    shown = state;
    const { tokens, percent, contextWindow } = state.contextUsage ?? {};
    const icon = state.phase === "idle" ? "$(comment-discussion)" : "$(loading~spin)";
    const use = percent === undefined ? "" : ` · ${percent.toFixed(percent < 10 ? 1 : 0)}%`;
    item.text = `${icon} ${literal(state.model?.name ?? "No model")}${use}`;
    item.tooltip =
      tokens && contextWindow
        ? `Context: ${tokens.toLocaleString()} of ${contextWindow.toLocaleString()} tokens`
        : "Choose a model";
    item.show();
  });
  return vscode.Disposable.from(item, listener);
}
