import type { Attached, Item } from "pi-rpc-client/view";
import { CallRow } from "./call.js";
import { plain } from "./code.js";
import { element, fold } from "./dom.js";
import { copyButton, Markdown } from "./markdown.js";

interface Row {
  readonly root: HTMLElement;
  show(item: Item): void;
  waitOn?(callId: string | undefined): void;
}

/** The Markdown of the reply that each of these buttons copies. */
export const replySources = new WeakMap<Element, string>();

/** A conversation, in which a row is kept, with its fold, as its item changes. */
export class Transcript {
  readonly #rows: { key: string; row: Row; item?: Item }[] = [];

  constructor(
    readonly root: HTMLElement,
    private readonly isChilds = false,
  ) {}

  show(items: readonly Item[]): void {
    for (const { row } of this.#rows.splice(items.length)) row.root.remove();
    for (const [index, item] of items.entries()) {
      if (item === this.#rows[index]?.item) continue;
      const key = item.kind === "tool" ? `tool ${item.id}` : item.kind;
      let kept = this.#rows[index];
      if (kept?.key !== key) {
        const row = this.#rowFor(item);
        if (kept) kept.row.root.replaceWith(row.root);
        else this.root.append(row.root);
        kept = this.#rows[index] = { key, row };
      }
      kept.item = item;
      kept.row.show(item);
    }
  }

  /** Says which call waits for the user's approval. */
  waitOn(callId: string | undefined): void {
    for (const { row } of this.#rows) row.waitOn?.(callId);
  }

  #rowFor(item: Item): Row {
    switch (item.kind) {
      case "tool":
        return new CallRow(item, () => new Transcript(element("div", "list"), true), this.isChilds);
      case "text":
        return replyRow();
      case "thinking":
        return asideRow("Thinking");
      case "summary":
        return asideRow("Summary of earlier messages");
      case "attempts":
        return asideRow("Outcome of the attempts");
      default:
        return plainRow();
    }
  }
}

type Prose = Extract<Item, { text: string }>;

function replyRow(): Row {
  const markdown = new Markdown();
  const copy = copyButton("Copy the reply");
  const show = ({ text }: Prose) => {
    markdown.show(text);
    replySources.set(copy, text);
  };
  return { root: element("div", "reply", markdown.root, copy), show };
}

/** Its body is drawn only while it is unfolded. */
function asideRow(title: string): Row {
  const markdown = new Markdown();
  const root = fold("aside", title, markdown.root);
  let source = "";
  root.addEventListener("toggle", () => markdown.show(source));
  const show = ({ text }: Prose) => {
    source = text;
    if (root.open) markdown.show(text);
  };
  return { root, show };
}

function plainRow(): Row {
  const root = element("div", "");
  const show = (item: Extract<Item, { kind: "user" | "notice" }>) => {
    root.className = item.kind === "notice" ? `notice ${item.level}` : "user";
    if (item.kind === "notice") root.replaceChildren(plain(item.text));
    else root.replaceChildren(item.text, ...item.attachments.map(attached));
  };
  return { root, show };
}

function attached({ title, text, image }: Attached): HTMLElement {
  if (!image) return fold("aside", title, element("pre", "", text));
  const picture = element("img", "");
  picture.alt = title;
  picture.src = `data:${image.mimeType};base64,${image.data}`;
  return picture;
}
