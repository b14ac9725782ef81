import * as vscode from "vscode";
import type { Approvals } from "./approvals.js";
import type { Dialogs } from "./dialogs.js";

/** Draws the user's eye to a question that waits, and never takes their keys. */
export function signalWaiting(
  approvals: Approvals,
  dialogs: Dialogs,
  badged: Pick<vscode.TreeView<unknown>, "badge">,
): vscode.Disposable {
  const item = vscode.window.createStatusBarItem("waiting", vscode.StatusBarAlignment.Right);
  item.name = "Pi Question";
  item.text = "$(bell-dot) Pi is waiting";
  item.command = "piRpc.chat.focus";
  item.backgroundColor = new vscode.ThemeColor("statusBarItem.warningBackground");
  let shown: { id: string; withdraw: () => void } | undefined;
  const update = () => {
    const id = (approvals.request ?? dialogs.first)?.questionId;
    if (id === shown?.id) return;
    shown?.withdraw();
    shown = id ? { id, withdraw: notifySoon() } : undefined;
    badged.badge = id ? { value: 1, tooltip: "Waiting for your answer" } : undefined;
    if (id) item.show();
    else item.hide();
  };
  return vscode.Disposable.from(item, approvals.onDidChange(update), dialogs.onDidChange(update));
}

/** Returns the function that withdraws it. Only a progress notification can be withdrawn. */
function notifySoon(): () => void {
  const seconds = vscode.workspace.getConfiguration("piRpc").get<number>("notifyAfterSeconds", 10);
  let close: () => void = () => undefined;
  const notify = () =>
    vscode.window.withProgress(
      {
        location: vscode.ProgressLocation.Notification,
        title: "Pi is waiting for your answer. [Show](command:piRpc.chat.focus)",
      },
      () => new Promise<void>((resolve) => (close = resolve)),
    );
  const timer = seconds < 0 ? undefined : setTimeout(() => void notify(), seconds * 1000);
  return () => {
    clearTimeout(timer);
    close();
  };
}
