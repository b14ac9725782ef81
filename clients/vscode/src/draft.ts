import { readFileSync } from "node:fs";
import { basename } from "node:path";
import { isDeepStrictEqual } from "node:util";
import type { Attachment, Cursor, Image, InputReturned } from "pi-rpc-client";
import * as vscode from "vscode";
import { composed, without } from "./box-text.js";
import { openDocument } from "./buffers.js";
import { foundAgain, movedRange, textIn } from "./moved-range.js";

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
type Extra = (FileExtra | { image: Image; name: string }) & { rewound?: boolean };

interface FileExtra {
  file: Attachment;
  /** The text in its range, by which that is found again after a change outside the editor. */
  passage?: string | undefined;
}

interface Stored {
  text: string;
  /** The prompt that the last step back in the session put in the box. */
  rewound?: string;
  /** Queued input that is already in the box. After a reload the server offers it again. */
  returned: string[];
  /** What was typed into a dialog and not sent, and how much of that is already in the box. */
  reply?: { id: string; text: string; returned?: string };
}

/** The next prompt. It is stored with the workspace, and its attached lines follow edits. */
export class Draft implements vscode.Disposable {
  readonly #stored: Stored;
  #extras: Extra[];
  readonly #waiting = new Set<Input>();
  readonly #listeners: vscode.Disposable;

  /** `onChange` is given any change that the input box must make to its own text. */
  constructor(
    private readonly memory: vscode.Memento,
    private readonly onChange: (edit?: { text: string; replaces?: string }) => void,
  ) {
    this.#stored = { text: "", returned: [], ...memory.get<Stored>(KEY) };
    this.#extras = memory.get(EXTRAS_KEY, []);
    this.#listeners = vscode.Disposable.from(
      vscode.workspace.onDidChangeTextDocument((event) => this.#follow(event)),
      vscode.workspace.onDidOpenTextDocument(({ uri }) => this.#findAgain(uri)),
    );
  }

  dispose(): void {
    this.#listeners.dispose();
  }

  /** Stores input while it waits for the server to start, in case the window is reloaded. */
  async keepDuring<T>(input: Input, start: Promise<T>): Promise<T> {
    void this.memory.update(WAITING_KEY, [...this.#waiting.add(input)]);
    try {
      return await start;
    } finally {
      this.#waiting.delete(input);
      void this.memory.update(WAITING_KEY, [...this.#waiting]);
    }
  }

  /** Puts in the box what was still waiting for the server when the last window closed. */
  returnWaiting(): void {
    for (const input of this.memory.get<Input[]>(WAITING_KEY, []).toReversed()) this.add(input);
    void this.memory.update(WAITING_KEY, []);
  }

  get text(): string {
    return this.#stored.text;
  }

  get labels(): string[] {
    return this.#extras.map((extra) => ("file" in extra ? labelOf(extra.file) : extra.name));
  }

  /** Takes note of what is in the box. */
  typed(text: string): void {
    this.#store({ text });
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
    this.#store({ returned: [...returned, ...fresh.map(({ id }) => id)].slice(-REMEMBERED_IDS) });
    this.#attach(extras);
    this.#compose(text);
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
    const content = (extra: Extra) => ("file" in extra ? extra.file : extra.image.data);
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
      return [{ ...extra, file: { uri, range }, passage: textIn(document.getText(), range) }];
    });
    if (!isDeepStrictEqual(extras, this.#extras)) this.#setExtras(extras);
  }

  /** A closed file changes unheard. If its attached lines are not there, all of it is attached. */
  #findAgain(only?: vscode.Uri): void {
    const extras = this.#extras.map((extra) => {
      if (!("file" in extra) || !extra.file.range || !extra.passage) return extra;
      const { uri } = extra.file;
      if (only && vscode.Uri.parse(uri).toString() !== only.toString()) return extra;
      const text = textOf(uri);
      if (text === undefined) return extra;
      const range = foundAgain(text, extra.passage, extra.file.range);
      return { ...extra, file: range ? { uri, range } : { uri } };
    });
    if (!isDeepStrictEqual(extras, this.#extras)) this.#setExtras(extras);
  }

  #store(change: Partial<Stored>): void {
    void this.memory.update(KEY, { ...Object.assign(this.#stored, change) });
  }

  #setExtras(extras: Extra[]): void {
    this.#extras = extras;
    void this.memory.update(EXTRAS_KEY, extras);
    this.onChange();
  }
}

function extrasOf({ attachments = [], images = [] }: Partial<Input>): Extra[] {
  return [
    ...attachments.map((file) => ({
      file,
      passage: file.range && textIn(textOf(file.uri) ?? "", file.range),
    })),
    ...images.map((image) => ({ image, name: "Image" })),
  ];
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
