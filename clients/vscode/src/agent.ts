import { existsSync } from "node:fs";
import { setTimeout } from "node:timers/promises";
import { Client, ended, isRpcError, LiveView } from "pi-rpc-client";
import type { EventParams, Handlers, InputReturned, ParamsOf } from "pi-rpc-client";
import type { ServerExitedError, SessionState, View } from "pi-rpc-client";
import * as vscode from "vscode";
import { Buffers } from "./buffers.js";
import type { LastSession } from "./last-session.js";
import type { Problem } from "./messages.js";
import { problemOf, SessionElsewhere } from "./problems.js";

/** After a reload, the old server may take this long to let go of its session. */
const LEAVING_MS = 2000;
const LOCK_POLL_MS = 250;

/** The server: started on first use, and put back in its session after a crash or a reload. */
export class Agent {
  view: View | undefined;
  readonly #changed = new vscode.EventEmitter<void>();
  readonly onDidChange = this.#changed.event;
  readonly #returned = new vscode.EventEmitter<Pick<InputReturned, "reason" | "items">>();
  /** Input that belongs back in the input box. */
  readonly onDidReturnInput = this.#returned.event;
  #client: Promise<Client> | undefined;
  #live: LiveView | undefined;
  #closing = false;
  #error: unknown;
  /** The open children and attempts. */
  readonly #sideSessions = new Set<string>();
  /**
   * The session is an empty one, in the place of one that another window has. Were it remembered,
   * that window would come back from a reload with an empty chat.
   */
  #standIn = false;

  constructor(
    private readonly last: LastSession,
    private readonly log: vscode.OutputChannel,
    private readonly handlers: Handlers,
  ) {}

  get running(): boolean {
    return !!this.#client;
  }

  get problem(): Problem | undefined {
    if (this.#error === undefined) return undefined;
    return problemOf(this.#error, !!this.view?.items.length);
  }

  client(): Promise<Client> {
    this.#client ??= this.#start().catch((error: unknown) => {
      this.#client = undefined;
      throw error;
    });
    return this.#client;
  }

  async state(): Promise<SessionState> {
    return (await this.client()).request("session/state", {});
  }

  /** Shows a state that no event carries. */
  adopt(state: SessionState): void {
    this.#live?.adopt(state);
  }

  async configure(params: ParamsOf<"session/configure">): Promise<void> {
    this.adopt(await (await this.client()).request("session/configure", params));
  }

  async loadEarlier(): Promise<void> {
    await this.#live?.loadEarlier();
  }

  async abort(): Promise<void> {
    await (await this.#client)?.request("session/abort", {});
  }

  async restart(): Promise<void> {
    await this.close();
    await this.client();
  }

  /** A run is left interrupted, with its queue, to be continued. */
  async close(): Promise<void> {
    this.#closing = true;
    await (await this.#client?.catch(() => undefined))?.close();
    this.#closing = false;
  }

  /** Shows an error in the chat, or with `undefined` takes it down. */
  report(error: unknown): void {
    this.#error = error;
    this.#changed.fire();
  }

  /** Makes this window's session the one that a reload opens. */
  remember(): void {
    const file = this.view?.state.sessionFile;
    if (file && !this.#standIn) this.last.set(file);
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
        initializationOptions: {
          fallBackToNewSession: true,
          handBack: true,
          optionalTools: ["agent", "ask", "todo", "fetch"],
        },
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
    client.onEvent((params) => this.#take(params));
    const onError = (error: unknown) => {
      if (!this.#closing && !client.gone.aborted) this.report(error);
    };
    const live = new LiveView(client, { onView: (view) => this.#show(view), onError });
    this.#live = live;
    // Requests take effect in order, so the first view is of the resumed session if it is free.
    await Promise.all([this.#resume(client), live.refresh()]);
    const locked = this.view?.state.diagnostics.find(({ code }) => code === "session_locked");
    if (locked?.path) this.report(new SessionElsewhere(locked.path));
    return client;
  }

  /** A session that cannot be had, as when another window has it, leaves a new one in its place. */
  async #resume(client: Client): Promise<void> {
    const session = this.last.get();
    if (!session || !existsSync(session)) return;
    this.#standIn = true;
    for (let waited = 0; ; waited += LOCK_POLL_MS) {
      try {
        await client.request("session/resume", { session });
        this.#standIn = false;
        this.last.set(session);
        return;
      } catch (error) {
        if (!isRpcError(error, "SessionLocked") || waited >= LEAVING_MS) {
          this.report(error);
          return;
        }
        await setTimeout(LOCK_POLL_MS);
      }
    }
  }

  #take({ sessionId, event }: EventParams): void {
    if (event.type === "session_open") this.#sideSessions.add(sessionId);
    if (event.type === "session_select") this.#sideSessions.delete(sessionId);
    if (this.#sideSessions.has(sessionId)) {
      if (event.type === "session_shutdown") this.#sideSessions.delete(sessionId);
    } else if (event.type === "input_returned") {
      this.#returned.fire(event);
    } else if (event.type === "agent_start" || event.type === "attempts_start") {
      this.#standIn = false;
      this.remember();
    } else if (event.type === "session_start" && event.previousSessionId) {
      this.#standIn = false;
    } else if (event.type === "session_shutdown" && event.reason === "takenOver") {
      this.#standIn = true;
      const file = this.view?.state.sessionFile;
      if (file) this.report(new SessionElsewhere(file, "Another window took this session over."));
      this.#live?.refresh().catch((error: unknown) => this.report(error));
    }
  }

  #show(view: View): void {
    const switched = view.state.sessionFile !== this.view?.state.sessionFile;
    this.view = view;
    if (switched) this.remember();
    if (view.state.phase === "idle" && isRpcError(this.#error, "Busy")) this.#error = undefined;
    this.#changed.fire();
  }

  #exited(exit: ServerExitedError): void {
    this.#client = undefined;
    this.#sideSessions.clear();
    if (this.view) {
      this.#returned.fire({ reason: "undelivered", items: this.view.state.queue });
      this.view = ended(this.view);
    }
    this.report(this.#closing ? undefined : exit);
  }
}
