import type { TreeNode } from "pi-rpc-client";
import * as vscode from "vscode";
import type { Agent } from "./agent.js";
import { outline, type Row } from "./outline.js";
import { Rows } from "./rows.js";

const ICONS: Partial<Record<string, string>> = { user: "account", assistant: "comment" };

/** The session's history, with every branch. */
export class SessionTree implements vscode.TreeDataProvider<Row> {
  readonly #changed = new vscode.EventEmitter<undefined>();
  readonly onDidChangeTreeData = this.#changed.event;
  readonly view = vscode.window.createTreeView("piRpc.tree", { treeDataProvider: this });
  readonly #rows = new Rows(
    () => this.#fetch(),
    () => this.#redraw(),
  );
  #revealed: string | undefined;

  constructor(private readonly agent: Agent) {
    const refresh = () => {
      if (this.view.visible) void this.#rows.refresh();
    };
    this.view.onDidChangeVisibility(refresh);
    let shown = "";
    agent.onDidChange(() => {
      const { sessionId, leafId, phase, name } = agent.view?.state ?? {};
      if (name !== this.view.description) this.view.description = name;
      const key = [agent.running, sessionId, leafId, phase].join();
      if (key !== shown) refresh();
      shown = key;
    });
  }

  getChildren(row?: Row): Row[] {
    return row ? row.children : this.#rows.shown;
  }

  /** It is asked only about the row to reveal, which is at the top level. */
  getParent(): undefined {
    return undefined;
  }

  getTreeItem({ node, current, aside, children }: Row): vscode.TreeItem {
    const { Collapsed, None } = vscode.TreeItemCollapsibleState;
    const item = new vscode.TreeItem(labelOf(node), children.length ? Collapsed : None);
    const icon = aside ? "git-branch" : (ICONS[node.role ?? ""] ?? "fold");
    item.id = node.id;
    item.iconPath = current
      ? new vscode.ThemeIcon("circle-filled", new vscode.ThemeColor("charts.blue"))
      : new vscode.ThemeIcon(icon);
    item.description = node.label;
    item.tooltip = `${node.preview}\n${new Date(node.timestamp).toLocaleString()}`;
    return item;
  }

  async #fetch(): Promise<Row[]> {
    if (!this.agent.running) return [];
    return outline(await (await this.agent.client()).request("session/tree", {}));
  }

  #redraw(): void {
    this.#changed.fire(undefined);
    this.#reveal(this.#rows.shown.find((each) => each.current));
  }

  /** Keeps the current row in sight as the list grows. */
  #reveal(row: Row | undefined): void {
    const last = this.#revealed;
    this.#revealed = row?.node.id;
    if (!row || row.node.id === last || !this.view.visible) return;
    // It fails if the row has gone by then, and the next list brings another.
    this.view.reveal(row, { select: false }).then(undefined, () => undefined);
  }
}

function labelOf({ type, role, preview }: TreeNode): string {
  if (type !== "message") return "Summary";
  const text = role === "assistant" ? preview.replaceAll(/^#+ |\*\*|`/g, "") : preview;
  return text || "(no text)";
}
