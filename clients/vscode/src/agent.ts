import { existsSync } from "node:fs";
import { Client, isRpcError, LiveView, ServerExitedError, SpawnError } from "pi-rpc-client";
import type { Handlers, QueueItem, View } from "pi-rpc-client";
import * as vscode from "vscode";
import { Buffers } from "./buffers.js";
import type { Problem } from "./messages.js";

const SESSION_KEY = "sessionFile";
const SETTINGS = { title: "Open Settings", command: "piRpc.openSettings" } as const;
const RESTART = { title: "Restart", command: "piRpc.restart" } as const;

/** The server: started on first use, and put back in its session after a crash or a reload. */
export class Agent {
  view: View | undefined;
  problem: Problem | undefined;
  readonly #changed = new vscode.EventEmitter<void>();
  readonly onDidChange = this.#changed.event;
  readonly #returned = new vscode.EventEmitter<QueueItem[]>();
  /** Input that was accepted and will not be delivered. */
  readonly onDidReturnInput = this.#returned.event;
  readonly #returnedIds = new Set<string>();
  #client: Promise<Client> | undefined;
  #live: LiveView | undefined;
  #closing = false;
  #sessionFile: string | undefined;

  constructor(
    private readonly memory: vscode.Memento,
    private readonly log: vscode.OutputChannel,
    private readonly handlers: Handlers,
  ) {
    this.#sessionFile = memory.get(SESSION_KEY);
  }

  get running(): boolean {
    return !!this.#client;
  }

  client(): Promise<Client> {
    this.#client ??= this.#start().catch((error: unknown) => {
      this.#client = undefined;
      throw error;
    });
    return this.#client;
  }

  async abort(): Promise<void> {
    const answer = await (await this.#client)?.request("session/abort", {});
    this.#giveBack(answer?.cleared);
  }

  async trustProject(): Promise<void> {
    const state = await (await this.client()).request("session/reload", { trustProject: true });
    this.#live?.adopt(state);
    void vscode.window.showInformationMessage("The project's .pi folder is trusted and loaded.");
  }

  async restart(): Promise<void> {
    await this.close();
    await this.client();
  }

  async close(): Promise<void> {
    this.#closing = true;
    await (await this.#client?.catch(() => undefined))?.close();
    this.#closing = false;
  }

  /** Shows an error in the chat, or with `undefined` takes it down. */
  report(error: unknown): void {
    this.problem = error === undefined ? undefined : problemOf(error, !!this.view?.items.length);
    this.#changed.fire();
  }

  async #start(): Promise<Client> {
    const folder = vscode.workspace.workspaceFolders?.[0];
    if (!folder) throw new Error("Open a folder for the agent to work in.");
    const settings = vscode.workspace.getConfiguration("piRpc");
    const buffers = new Buffers();
    const client = await Client.start({
      command: settings.get<string>("path") || undefined,
      args: settings.get<string[]>("args"),
      cwd: folder.uri.fsPath,
      onStderr: (text) => this.log.append(text),
      initialize: {
        clientInfo: { name: vscode.env.appName },
        capabilities: { workspace: { workspaceEdit: { normalizesLineEndings: true } } },
        initializationOptions: { fallBackToNewSession: true },
      },
      ...this.handlers,
      ...buffers.handlers,
    });
    const sync = buffers.sync(client);
    void client.exited.then((exit) => {
      sync.dispose();
      this.#exited(exit);
    });
    this.report(undefined);
    // Requests take effect in order, so the first view is of the resumed session.
    await Promise.all([this.#resume(client), this.#follow(client)]);
    return client;
  }

  /** A session that cannot be had, as when another window has it, leaves a new one in its place. */
  async #resume(client: Client): Promise<void> {
    const session = this.#sessionFile;
    if (!session || !existsSync(session)) return;
    await client.request("session/resume", { session }).catch((e: unknown) => this.report(e));
  }

  async #follow(client: Client): Promise<void> {
    client.onEvent(({ event }) => {
      if (event.type === "agent_settled" || event.type === "session_shutdown") {
        this.#giveBack(event.cleared);
      }
    });
    const onView = (view: View) => {
      this.view = view;
      if (view.state.sessionFile !== this.#sessionFile) {
        this.#sessionFile = view.state.sessionFile;
        void this.memory.update(SESSION_KEY, this.#sessionFile);
      }
      this.#changed.fire();
    };
    const onError = (error: unknown) => {
      if (!this.#closing && !client.gone.aborted) this.report(error);
    };
    this.#live = new LiveView(client, { onView, onError });
    await this.#live.refresh();
  }

  #exited(exit: ServerExitedError): void {
    this.#client = undefined;
    if (this.view) {
      const { state, items } = this.view;
      this.#giveBack(state.queue);
      this.view = {
        ...this.view,
        state: { ...state, phase: "idle", queue: [] },
        items: items.map((item) =>
          item.kind === "tool" && item.status === "running" ? { ...item, status: "failed" } : item,
        ),
      };
    }
    this.#returnedIds.clear();
    this.report(this.#closing ? undefined : exit);
  }

  /** The same item can come back in a response and in an event. */
  #giveBack(items: QueueItem[] = []): void {
    const fresh = items.filter(({ id }) => !this.#returnedIds.has(id));
    for (const { id } of fresh) this.#returnedIds.add(id);
    if (fresh.length) this.#returned.fire(fresh);
  }
}

function problemOf(error: unknown, hasHistory: boolean): Problem {
  const text = error instanceof Error ? error.message : String(error);
  if (error instanceof ServerExitedError && hasHistory) {
    return { text, actions: [{ ...RESTART, title: "Restart and Resume" }] };
  }
  if (error instanceof SpawnError || error instanceof ServerExitedError) {
    return { text, actions: [SETTINGS, { ...RESTART, title: "Try Again" }] };
  }
  if (isRpcError(error, "NoModel") || isRpcError(error, "AuthRequired")) {
    const hint = "The agent has the environment that the editor was started with.";
    return { text: `${text}\n${hint}`, actions: [RESTART] };
  }
  return { text, actions: [] };
}
