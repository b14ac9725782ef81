import { resolve } from "node:path";
import type { Item } from "pi-rpc-client";
import * as vscode from "vscode";
import type { Agent } from "./agent.js";
import type { Approvals } from "./approvals.js";
import { isShared, toWire } from "./buffers.js";
import { completions, openFile } from "./chat-files.js";
import { statusOf } from "./chat-status.js";
import type { Dialogs } from "./dialogs.js";
import { Draft, type Input } from "./draft.js";
import type { DraftStore } from "./draft-store.js";
import { changesOf, itemsOf } from "./item-changes.js";
import type { FromWebview, ToWebview } from "./messages.js";
import { page } from "./page.js";

const FRAME_MS = 50;

/** The extension's side of the chat view. */
export class Chat implements vscode.WebviewViewProvider {
  /** Set once its page is listening. */
  #view: vscode.WebviewView | undefined;
  #drawn: readonly Item[] = [];
  #frame: NodeJS.Timeout | undefined;
  readonly #draft: Draft;

  constructor(
    private readonly context: vscode.ExtensionContext,
    private readonly drafts: DraftStore,
    private readonly agent: Agent,
    private readonly approvals: Approvals,
    private readonly dialogs: Dialogs,
  ) {
    this.#draft = new Draft(drafts, context.workspaceState, (edit) => {
      if (edit) this.#post({ type: "compose", ...edit });
      this.#redraw();
    });
    context.subscriptions.push(this.#draft);
    agent.onDidChange(() => this.#redraw());
    agent.onDidReturnInput((event) => this.#draft.takeBack(event));
    approvals.onDidChange(() => this.#redraw());
    dialogs.onDidChange(() => {
      this.#draft.returnReply(dialogs.first?.questionId);
      this.#redraw();
    });
  }

  resolveWebviewView(view: vscode.WebviewView): void {
    const { webview } = view;
    const assets = vscode.Uri.joinPath(this.context.extensionUri, "dist");
    const asset = (name: string) =>
      webview.asWebviewUri(vscode.Uri.joinPath(assets, name)).toString();
    const report = (error: unknown) => this.agent.report(error);
    webview.options = { enableScripts: true, localResourceRoots: [assets] };
    webview.html = page(webview.cspSource, asset);
    webview.onDidReceiveMessage((message: FromWebview) =>
      this.#receive(view, message).catch(report),
    );
    view.onDidDispose(() => (this.#view = undefined));
    this.agent.client().catch(report);
  }

  /** Puts text in the input box, ahead of what is there. */
  compose(text: string): void {
    this.#draft.add({ text });
  }

  /** Empties the input box, and returns what it had. */
  takeDraft(): Input {
    return this.#draft.take();
  }

  restoreDraft(input: Input): void {
    this.#draft.add(input);
  }

  /** Attaches the selections, or the whole file if nothing is selected. */
  async attach({ document, selections }: vscode.TextEditor): Promise<void> {
    if (!isShared(document)) throw new Error("Only a file or an untitled editor can be attached.");
    const uri = document.uri.toString();
    const parts = selections.filter((each) => !each.isEmpty).map(toWire);
    this.#draft.add({
      attachments: parts.length ? parts.map((range) => ({ uri, range })) : [{ uri }],
    });
    await vscode.commands.executeCommand("piRpc.chat.focus");
  }

  get #cwd(): string {
    return this.agent.view?.state.cwd ?? vscode.workspace.workspaceFolders?.[0]?.uri.fsPath ?? "";
  }

  async #receive(view: vscode.WebviewView, message: FromWebview): Promise<unknown> {
    const { agent } = this;
    this.drafts.claim();
    switch (message.type) {
      case "ready":
        this.#view = undefined; // The page gets the draft whole, and not also in its parts.
        this.#draft.reopen(message.left);
        this.#view = view;
        this.#drawn = [];
        this.#post({ type: "compose", text: this.#draft.text });
        this.#post({ type: "draftId", id: this.drafts.id });
        this.#draft.returnReply(undefined); // A new page has empty dialogs.
        this.#redraw();
        return;
      case "draft":
        this.#draft.typed(message.text);
        return;
      case "send":
        return this.#send(this.#draft.take(message.text), message.behavior);
      case "answer": {
        const { id, decision, reason } = message;
        if (id === this.approvals.request?.questionId) this.approvals.answer(decision, id, reason);
        else if (reason) this.compose(reason);
        return;
      }
      case "replyDraft":
        this.#draft.typedReply(message.id, message.text);
        this.#draft.returnReply(this.dialogs.first?.questionId);
        return;
      case "reply":
        if (message.id === this.dialogs.first?.questionId) this.#draft.typedReply(message.id, "");
        this.dialogs.answer(message.id, message.value);
        return;
      case "dismiss":
        agent.report(undefined);
        return;
      case "complain":
        throw new Error(message.text);
      case "complete":
        return this.#complete(message.query);
      case "attachImage":
        this.#draft.attachImage(message.name, message.image);
        return;
      case "attachFile":
        this.#attachFiles([vscode.Uri.file(resolve(this.#cwd, message.path))]);
        return;
      case "pickFiles": {
        const defaultUri = vscode.Uri.file(this.#cwd);
        const options = { defaultUri, canSelectMany: true, openLabel: "Attach" };
        this.#attachFiles((await vscode.window.showOpenDialog(options)) ?? []);
        return;
      }
      case "detach":
        this.#draft.detach(message.index);
        return;
      case "takeBackQueue":
        return (await agent.client()).request("session/clearQueue", {});
      case "retry":
        agent.report(undefined);
        return (await agent.client()).request("session/retry", {});
      case "loadEarlier":
        return agent.loadEarlier();
      case "stopCall":
        return (await agent.client()).request("jobs/stopCall", { toolCallId: message.id });
      case "backgroundCall":
        return (await agent.client()).request("jobs/backgroundCall", { toolCallId: message.id });
      case "stopJob":
        return (await agent.client()).request("jobs/stop", { jobId: message.id });
      case "stopAttempt":
        return (await agent.client()).request("session/abort", { sessionId: message.id });
      case "open":
        return openFile(await agent.client(), this.#cwd, message.path, message.line);
      case "copy":
        return vscode.env.clipboard.writeText(message.text);
      case "action":
        return vscode.commands.executeCommand(message.command, ...(message.args ?? []));
    }
  }

  async #send(input: Input, streamingBehavior: "steer" | "followUp"): Promise<void> {
    this.agent.report(undefined);
    try {
      const client = await this.#draft.keepDuring(input, this.agent.client());
      await client.request("session/prompt", { ...input, streamingBehavior });
    } catch (error) {
      this.#draft.add(input);
      throw error;
    }
  }

  async #complete(query: string): Promise<void> {
    // Sending reports a server that is not there. Each keystroke need not.
    const items = await this.agent
      .client()
      .then((client) => completions(client, query))
      .catch(() => []);
    this.#post({ type: "completions", query, items });
  }

  #attachFiles(files: vscode.Uri[]): void {
    this.#draft.add({ attachments: files.map((file) => ({ uri: file.toString() })) });
  }

  /** However fast events come, the page gets one message a frame, with only what has changed. */
  #redraw(): void {
    if (!this.#frame) this.#frame = setTimeout(() => this.#draw(), FRAME_MS);
  }

  #draw(): void {
    this.#frame = undefined;
    if (!this.#view) return;
    const { view, problem } = this.agent;
    const all = itemsOf(view);
    const changes = changesOf(this.#drawn, all);
    this.#drawn = all;
    const status = statusOf({
      view,
      problem,
      request: this.approvals.request,
      dialog: this.dialogs.first,
      attachments: this.#draft.labels,
    });
    this.#post({ type: "draw", changes, status, now: Date.now() });
  }

  #post(message: ToWebview): void {
    void this.#view?.webview.postMessage(message);
  }
}
