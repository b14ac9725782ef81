import type { Item, ToolItem } from "pi-rpc-client/view";
import { element } from "./dom.js";
import { Markdown } from "./markdown.js";

const MARKS = { pending: "○", running: "●", done: "✓", failed: "✗" };
const SIGNS: Partial<Record<string, string>> = { "+": "added", "-": "removed", "@": "hunk" };

interface Row {
  key: string;
  root: HTMLElement;
  show(item: Item): void;
}

/** The conversation, in which a row is kept, with its fold, as its item changes. */
export class Transcript {
  readonly #rows: Row[] = [];

  constructor(private readonly root: HTMLElement) {}

  draw(length: number, changed: ReadonlyMap<number, Item>): void {
    for (const row of this.#rows.splice(length)) row.root.remove();
    for (const [index, item] of [...changed].sort(([a], [b]) => a - b)) {
      if (index >= length) continue;
      const key = item.kind === "tool" ? `tool ${item.id}` : item.kind;
      let row = this.#rows[index];
      if (row?.key !== key) {
        const fresh = { key, ...rowFor(item) };
        if (row) row.root.replaceWith(fresh.root);
        else this.root.append(fresh.root);
        row = this.#rows[index] = fresh;
      }
      row.show(item);
    }
  }
}

function rowFor(item: Item): Omit<Row, "key"> {
  switch (item.kind) {
    case "tool":
      return toolRow();
    case "text":
      return proseRow();
    case "thinking":
      return proseRow("Thinking");
    case "summary":
      return proseRow("Summary of earlier messages");
    default:
      return plainRow();
  }
}

function fold(className: string, title: string, body: HTMLElement): HTMLElement {
  return element("details", className, element("summary", "", title), body);
}

function proseRow(title?: string) {
  const markdown = new Markdown();
  return {
    root: title ? fold("aside", title, markdown.root) : markdown.root,
    show: ({ text }: Extract<Item, { text: string }>) => markdown.show(text),
  };
}

function plainRow() {
  const root = element("div", "");
  const show = (item: Extract<Item, { kind: "user" | "notice" }>) => {
    root.className = item.kind === "notice" ? `notice ${item.level}` : "user";
    const attachments = (item.kind === "user" ? item.attachments : []).map(({ title, text }) =>
      text ? fold("aside", title, element("pre", "", text)) : element("div", "aside", title),
    );
    root.replaceChildren(item.text, ...attachments);
  };
  return { root, show };
}

/** Its body is drawn only while it is unfolded. */
function toolRow() {
  const summary = element("summary", "");
  const body = element("pre", "");
  const root = element("details", "", summary, body);
  let tool: ToolItem;
  const fill = () => {
    const atEnd = body.scrollHeight - body.scrollTop - body.clientHeight < 4;
    body.replaceChildren(...(root.open ? bodyOf(tool) : []));
    if (atEnd && tool.status === "running") body.scrollTop = body.scrollHeight;
  };
  root.addEventListener("toggle", fill);
  const show = (item: ToolItem) => {
    tool = item;
    root.className = `tool ${item.status}`;
    summary.title = `${item.title} (${item.status})`;
    summary.replaceChildren(element("span", "mark", MARKS[item.status]), item.title);
    if (root.open) fill();
  };
  return { root, show };
}

function bodyOf({ patch, args, output }: ToolItem): (Node | string)[] {
  if (patch) {
    const lines = patch.trimEnd().split("\n").slice(2);
    return lines.map((line) => element("div", SIGNS[line.charAt(0)] ?? "", line));
  }
  if (typeof args.command === "string")
    return [element("div", "hunk", `$ ${args.command}`), output];
  return [output || JSON.stringify(args, null, 2)];
}
