import { basename } from "node:path";
import type { Item, SessionState } from "pi-rpc-client";
import * as vscode from "vscode";
import type { Agent } from "./agent.js";
import type { Approvals } from "./approvals.js";
import { isShared, toWire, type Attachment } from "./buffers.js";
import type { Dialogs } from "./dialogs.js";
import type { FromWebview, Status, ToWebview } from "./messages.js";
import { page } from "./page.js";

const FRAME_MS = 50;
const ACTIVITIES: Partial<Record<SessionState["phase"], string>> = {
  turn: "Working",
  compaction: "Compacting",
  branching: "Going back",
  branch_summary: "Summarising",
  shell: "Running a command",
};

/** The extension's side of the chat view. */
export class Chat implements vscode.WebviewViewProvider {
  /** Set once its page is listening. */
  #view: vscode.WebviewView | undefined;
  #drawn: readonly Item[] = [];
  #frame: NodeJS.Timeout | undefined;
  #attachments: Attachment[] = [];
  #drafts: string[] = [];

  constructor(
    private readonly root: vscode.Uri,
    private readonly agent: Agent,
    private readonly approvals: Approvals,
    private readonly dialogs: Dialogs,
  ) {
    agent.onDidChange(() => this.#redraw());
    agent.onDidReturnInput((items) => {
      const attachments = items.flatMap((item) => item.attachments ?? []);
      this.compose(items.map((item) => item.text).join("\n\n"), attachments);
    });
    approvals.onDidChange(() => this.#redrawQuestions());
    dialogs.onDidChange(() => this.#redrawQuestions());
  }

  resolveWebviewView(view: vscode.WebviewView): void {
    const assets = vscode.Uri.joinPath(this.root, "dist");
    view.webview.options = { enableScripts: true, localResourceRoots: [assets] };
    view.webview.html = page(view.webview, assets);
    view.webview.onDidReceiveMessage((message: FromWebview) => this.#receive(view, message));
    view.onDidDispose(() => (this.#view = undefined));
    this.agent.client().catch((error: unknown) => this.agent.report(error));
  }

  /** Puts text and attachments in the input box, ahead of what is there. */
  compose(text: string, attachments: Attachment[] = []): void {
    this.#drafts.push(text);
    this.#attachments.push(...attachments);
    this.#redraw();
  }

  /** Attaches the selections, or the whole file if nothing is selected. */
  async attach({ document, selections }: vscode.TextEditor): Promise<void> {
    if (!isShared(document)) throw new Error("Only a file or an untitled editor can be attached.");
    const uri = document.uri.toString();
    const parts = selections.filter((each) => !each.isEmpty).map(toWire);
    await vscode.commands.executeCommand("piRpc.chat.focus");
    this.compose("", parts.length ? parts.map((range) => ({ uri, range })) : [{ uri }]);
  }

  #receive(view: vscode.WebviewView, message: FromWebview): void {
    switch (message.type) {
      case "ready":
        this.#view = view;
        this.#drawn = [];
        break;
      case "send":
        void this.#send(message.text, message.behavior);
        break;
      case "answer":
        this.approvals.answer(message.decision, message.id);
        break;
      case "reply":
        this.dialogs.answer(message.id, message.value);
        break;
      case "dismiss":
        this.agent.report(undefined);
        break;
      case "detach":
        this.#attachments.splice(message.index, 1);
        break;
      case "action":
        void vscode.commands.executeCommand(message.command);
    }
    this.#redraw();
  }

  async #send(text: string, streamingBehavior: "steer" | "followUp"): Promise<void> {
    const attachments = this.#attachments.splice(0);
    this.agent.report(undefined);
    try {
      const client = await this.agent.client();
      await client.request("session/prompt", { text, attachments, streamingBehavior });
    } catch (error) {
      this.compose(text, attachments);
      this.agent.report(error);
    }
  }

  #redrawQuestions(): void {
    if (this.approvals.question ?? this.dialogs.first) {
      if (this.#view) this.#view.show(true);
      else void vscode.commands.executeCommand("piRpc.chat.focus");
    }
    this.#redraw();
  }

  /** However fast events come, the page gets one message a frame, with only what has changed. */
  #redraw(): void {
    if (!this.#frame) this.#frame = setTimeout(() => this.#draw(), FRAME_MS);
  }

  #draw(): void {
    this.#frame = undefined;
    if (!this.#view) return;
    const { webview } = this.#view;
    const post = (message: ToWebview) => void webview.postMessage(message);
    const { items = [], reply = [] } = this.agent.view ?? {};
    const all = [...items, ...reply];
    const changed = [...all.entries()].filter(([index, item]) => item !== this.#drawn[index]);
    this.#drawn = all;
    post({ type: "draw", length: all.length, changed, status: this.#status() });
    for (const text of this.#drafts.splice(0)) post({ type: "compose", text });
  }

  #status(): Status {
    const { view, problem } = this.agent;
    const { question } = this.approvals;
    const dialog = this.dialogs.first;
    const {
      phase = "idle",
      queue = [],
      diagnostics = [],
      modelFallbackMessage,
    } = view?.state ?? {};
    return {
      activity: (question ?? dialog) ? "Waiting for you" : ACTIVITIES[phase],
      queue: queue.map((item) => item.text),
      attachments: this.#attachments.map(labelOf),
      diagnostics: modelFallbackMessage
        ? [{ severity: "warning", message: modelFallbackMessage }, ...diagnostics]
        : diagnostics,
      question,
      dialog,
      problem,
    };
  }
}

function labelOf({ uri, range }: Attachment): string {
  const name = basename(vscode.Uri.parse(uri).path);
  if (!range) return name;
  const first = range.start.line + 1;
  const last = range.end.line + (range.end.character ? 1 : 0);
  return last > first ? `${name}:${first}-${last}` : `${name}:${first}`;
}
