import { readFileSync } from "node:fs";
import { basename } from "node:path";
import { isDeepStrictEqual } from "node:util";
import type { Attachment, Cursor, Image, InputReturned, QueueItem } from "pi-rpc-client";
import * as vscode from "vscode";
import { afterReload, composed, without } from "./box-text.js";
import { openDocument } from "./buffers.js";
import type { DraftStore, Values } from "./draft-store.js";
import type { LeftInTab } from "./messages.js";
import { located, movedRange, textIn } from "./moved-range.js";

const KEY = "draft";
/** Apart, so that a keystroke does not store the images again. */
const EXTRAS_KEY = "draftExtras";
const WAITING_KEY = "draftsWaiting";
const REMEMBERED_IDS = 200;

export interface Input {
  text: string;
  attachments: Attachment[];
  images: Image[];
  cursor?: Cursor;
}

/** A file or an image that goes with the next prompt. */
type Extra = ({ file: Attachment } | { image: Image; name: string }) & { rewound?: boolean };

interface Stored {
  text: string;
  /** What the page last said was in the box. */
  heard?: string;
  /** The prompt that the last step back in the session put in the box. */
  rewound?: string;
  /** Queued input that is already in the box. After a reload the server offers it again. */
  returned: string[];
  /** What was typed into a dialog and not sent, and how much of that is already in the box. */
  reply?: { id: string; text: string; returned?: string };
}

/** The next prompt. Each window stores its own, and its attached lines follow edits. */
export class Draft implements vscode.Disposable {
  readonly #stored: Stored = { text: "", returned: [] };
  #extras: Extra[] = [];
  readonly #waiting = new Set<Input>();
  /** What the server handed back before the page said which draft this window had. */
  #early: QueueItem[] | undefined = [];
  readonly #listeners: vscode.Disposable;

  /** `onChange` is given any change that the input box must make to its own text. */
  constructor(
    private readonly store: DraftStore,
    private readonly workspaceState: vscode.Memento,
    private readonly onChange: (edit?: { text: string; replaces?: string }) => void,
  ) {
    this.#listeners = vscode.Disposable.from(
      vscode.workspace.onDidChangeTextDocument((event) => this.#follow(event)),
      vscode.workspace.onDidOpenTextDocument(({ uri }) => this.#findAgain(uri)),
    );
  }

  dispose(): void {
    this.#listeners.dispose();
    this.store.close();
  }

  /** Takes in the draft from before a reload. Only the page knows which of several that is. */
  reopen(given: LeftInTab | undefined): void {
    let left = given && this.store.isOfProject(given.id) ? given : undefined;
    if (!this.#early) {
      const inPage = left?.id === this.store.id ? left.text : undefined;
      this.#store({ text: afterReload(this.text, this.#stored.heard ?? "", inPage) });
      return;
    }
    this.store.take(left?.id, (values, id) => {
      this.#adopt(values, id === left?.id ? left.text : undefined);
      if (id === left?.id) left = undefined;
    });
    if (left && !this.text.includes(left.text)) this.#compose(left.text);
    // The first release kept the draft there.
    const keys = [KEY, EXTRAS_KEY, WAITING_KEY].filter((key) => this.workspaceState.get(key));
    this.#adopt(Object.fromEntries(keys.map((key) => [key, this.workspaceState.get(key)])));
    for (const key of keys) void this.workspaceState.update(key, undefined);
    this.#early = undefined;
  }

  /** Stores input while it waits for the server to start, in case the window is reloaded. */
  async keepDuring<T>(input: Input, start: Promise<T>): Promise<T> {
    this.store.set(WAITING_KEY, [...this.#waiting.add(input)]);
    try {
      return await start;
    } finally {
      this.#waiting.delete(input);
      this.store.set(WAITING_KEY, [...this.#waiting]);
    }
  }

  get text(): string {
    return this.#stored.text;
  }

  get labels(): string[] {
    return this.#extras.map((extra) => ("file" in extra ? labelOf(extra.file) : extra.name));
  }

  /** Takes note of what is in the box. */
  typed(text: string): void {
    this.#store({ text, heard: text });
  }

  /** Takes note of what is in a dialog's box. */
  typedReply(id: string, text: string): void {
    const { reply } = this.#stored;
    this.#store({ reply: { ...(reply?.id === id && reply), id, text } });
  }

  /** Moves what was typed into a dialog to the box, unless that dialog is the one still shown. */
  returnReply(shownId: string | undefined): void {
    const { reply } = this.#stored;
    if (!reply?.text || reply.id === shownId) return;
    this.#store({ reply: { id: reply.id, text: "", returned: reply.text } });
    this.#compose(reply.text, reply.returned);
  }

  /** Puts input in the box, ahead of what is there. */
  add({ text = "", ...rest }: Partial<Input>): void {
    this.#attach(extrasOf(rest));
    this.#compose(text);
  }

  attachImage(name: string, image: Image): void {
    this.#attach([{ name, image }]);
  }

  detach(index: number): void {
    this.#setExtras(this.#extras.toSpliced(index, 1));
  }

  /** Empties the box. If the box has emptied itself, `sent` is the text that it had. */
  take(sent?: string): Input {
    this.#findAgain();
    const extras = this.#extras;
    const text = sent ?? this.text;
    if (sent === undefined) this.#compose("", text);
    this.#store({ text: "", rewound: undefined });
    this.#setExtras([]);
    return {
      text,
      attachments: extras.flatMap((extra) => ("file" in extra ? [extra.file] : [])),
      images: extras.flatMap((extra) => ("image" in extra ? [extra.image] : [])),
      cursor: cursorNow(),
    };
  }

  takeBack({ reason, items }: Pick<InputReturned, "reason" | "items">): void {
    const { returned } = this.#stored;
    const fresh = reason === "rewound" ? items : items.filter(({ id }) => !returned.includes(id));
    if (!fresh.length) return;
    const text = fresh.flatMap((item) => item.text || []).join("\n\n");
    const extras = fresh.flatMap(extrasOf);
    if (reason === "rewound") {
      this.#rewind(text, extras);
      return;
    }
    this.#early?.push(...fresh);
    this.#store({ returned: [...returned, ...fresh.map(({ id }) => id)].slice(-REMEMBERED_IDS) });
    this.#attach(extras);
    this.#compose(text);
  }

  #adopt(values: Values, inPage?: string): void {
    const old: Stored = { text: "", returned: [], ...(values[KEY] as Stored | undefined) };
    for (const { id, text } of this.#early ?? []) {
      if (old.returned.includes(id)) this.#compose("", text);
    }
    this.#store({
      returned: [...old.returned, ...this.#stored.returned].slice(-REMEMBERED_IDS),
      rewound: this.#stored.rewound ?? old.rewound,
    });
    this.#attach((values[EXTRAS_KEY] as Extra[] | undefined) ?? []);
    this.#compose(afterReload(old.text, old.heard ?? "", inPage));
    if (old.reply?.text) this.#compose(old.reply.text, old.reply.returned);
    // These were still waiting for the server to start.
    for (const input of ((values[WAITING_KEY] ?? []) as Input[]).toReversed()) this.add(input);
  }

  /** An earlier prompt that was gone back to gives way, unless the user has worked on it. */
  #rewind(text: string, extras: Extra[]): void {
    const { rewound } = this.#stored;
    const untouched = rewound !== undefined && without(this.text, rewound) !== undefined;
    const kept = this.#extras.filter((extra) => !(untouched && extra.rewound));
    this.#setExtras(kept.map((extra) => ({ ...extra, rewound: false })));
    this.#attach(extras.map((extra) => ({ ...extra, rewound: true })));
    this.#compose(text, rewound);
    this.#store({ rewound: text });
  }

  #compose(text: string, replaces?: string): void {
    this.#store({ text: composed(this.text, text, replaces) });
    this.onChange({ text, replaces });
  }

  #attach(extras: Extra[]): void {
    const all = [...this.#extras];
    const content = (extra: Extra) =>
      "file" in extra ? [extra.file.uri, extra.file.range] : extra.image.data;
    for (const extra of extras) {
      if (!all.some((each) => isDeepStrictEqual(content(each), content(extra)))) all.push(extra);
    }
    this.#setExtras(all);
  }

  /** Lines that were all deleted are no longer attached. */
  #follow({ document, contentChanges }: vscode.TextDocumentChangeEvent): void {
    const uri = document.uri.toString();
    const extras = this.#extras.flatMap((extra) => {
      if (!("file" in extra) || !extra.file.range) return [extra];
      // The server and VS Code escape a URI differently.
      if (vscode.Uri.parse(extra.file.uri).toString() !== uri) return [extra];
      const range = contentChanges.reduce<Attachment["range"]>(
        (before, change) => before && movedRange(before, change),
        extra.file.range,
      );
      if (!range) return [];
      return [{ ...extra, file: { uri, range, passage: textIn(document.getText(), range) } }];
    });
    if (!isDeepStrictEqual(extras, this.#extras)) this.#setExtras(extras);
  }

  /** A closed file changes unheard. If its attached lines are not there, all of it is attached. */
  #findAgain(only?: vscode.Uri): void {
    const extras = this.#extras.map((extra) => {
      if (!("file" in extra)) return extra;
      if (only && vscode.Uri.parse(extra.file.uri).toString() !== only.toString()) return extra;
      return { ...extra, file: locatedNow(extra.file) };
    });
    if (!isDeepStrictEqual(extras, this.#extras)) this.#setExtras(extras);
  }

  #store(change: Partial<Stored>): void {
    this.store.set(KEY, Object.assign(this.#stored, change));
  }

  #setExtras(extras: Extra[]): void {
    this.#extras = extras;
    this.store.set(EXTRAS_KEY, extras);
    this.onChange();
  }
}

function extrasOf({ attachments = [], images = [] }: Partial<Input>): Extra[] {
  return [
    ...attachments.map((file) => ({ file: locatedNow(file) })),
    ...images.map((image) => ({ image, name: "Image" })),
  ];
}

function locatedNow(file: Attachment): Attachment {
  return file.range ? located(file, textOf(file.uri)) : file;
}

/** Returns a file's text, as the editor has it if it is open. */
function textOf(address: string): string | undefined {
  const uri = vscode.Uri.parse(address);
  try {
    // Not awaited, or a key that is typed just after a send could overtake it.
    return openDocument(uri)?.getText() ?? new TextDecoder().decode(readFileSync(uri.fsPath));
  } catch {
    return undefined; // The server names a file that cannot be read.
  }
}

function lastLine({ start, end }: NonNullable<Attachment["range"]>): number {
  return Math.max(start.line + 1, end.line + (end.character ? 1 : 0));
}

function labelOf({ uri, range }: Attachment): string {
  const name = basename(vscode.Uri.parse(uri).path);
  if (!range) return name;
  const [first, last] = [range.start.line + 1, lastLine(range)];
  return last > first ? `${name}:${first}-${last}` : `${name}:${first}`;
}

/** Returns the file and the lines that the user is in. */
function cursorNow(): Cursor | undefined {
  const editor = vscode.window.activeTextEditor;
  if (editor?.document.uri.scheme !== "file") return undefined;
  const [line, endLine] = [editor.selection.start.line + 1, lastLine(editor.selection)];
  return { path: editor.document.uri.fsPath, line, ...(endLine > line && { endLine }) };
}
