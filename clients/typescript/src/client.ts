import { Connection, type ParamsOf, type RequestOptions } from "./connection.js";
import { declare, toolHandler, type Handlers } from "./handlers.js";
import { spawnServer, type ProcessOptions, type ServerProcess } from "./process.js";
import type { InitializeParams } from "./protocol.js";
import { Run } from "./run.js";

const KILL_AFTER_MS = 5000;

export interface ClientOptions extends ProcessOptions, Handlers, RequestOptions {
  /** The rest of `initialize`, such as `clientInfo` or `initializationOptions.mute`. */
  initialize?: InitializeParams;
}

export type Prompt = Omit<ParamsOf<"session/prompt">, "wait" | "streamingBehavior">;

/** A pi-rpc process and the connection to it. */
export class Client extends Connection {
  readonly #child: ServerProcess["child"];

  private constructor(server: ServerProcess, handlers: Handlers) {
    super(server);
    this.#child = server.child;
    this.answer("client/approve", handlers.approve);
    this.answer("client/dialog", handlers.dialog);
    this.answer("client/tool", handlers.tools && toolHandler(handlers.tools));
    this.answer("client/hook", handlers.hooks?.handle);
    this.answer("workspace/applyEdit", handlers.applyEdit);
    this.answer("client/save", handlers.save);
    this.answer("client/diagnostics", handlers.diagnostics);
  }

  /** Starts a server and opens its first session. `signal` gives up on that, and no more. */
  static async start(options: ClientOptions = {}): Promise<Client> {
    const { signal } = options;
    const client = new Client(await spawnServer(options), options);
    const kill = () => client.#child.kill("SIGKILL");
    signal?.addEventListener("abort", kill);
    try {
      await client.request("initialize", declare(options, options.initialize), { signal });
      return client;
    } catch (error) {
      await client.close();
      signal?.throwIfAborted();
      throw error;
    } finally {
      signal?.removeEventListener("abort", kill);
    }
  }

  get pid(): number | undefined {
    return this.#child.pid;
  }

  /** Starts a run. If `signal` aborts, the run ends with the outcome `aborted`. */
  async prompt(prompt: string | Prompt, { signal }: RequestOptions = {}): Promise<Run> {
    const params = typeof prompt === "string" ? { text: prompt } : prompt;
    // The response precedes the run's events, and each message is handled in a turn of its own.
    const started = await this.request("session/prompt", params, { signal });
    return new Run(this, started, params.sessionId, signal);
  }

  /** Aborts all work, and resolves once the process has ended. */
  async close(): Promise<void> {
    const timer = setTimeout(() => this.#child.kill("SIGKILL"), KILL_AFTER_MS);
    await this.request("shutdown", {}).catch(() => undefined);
    this.notify("exit", {});
    await this.exited;
    clearTimeout(timer);
  }
}
