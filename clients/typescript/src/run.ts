import { EventEmitter, on } from "node:events";
import type { Connection } from "./connection.js";
import { textOf } from "./items.js";
import type { Event, PromptResult } from "./protocol.js";

/** All the work that one prompt causes. Iterate over it, once, for its events. */
export class Run implements AsyncIterable<Event> {
  /** How it ended. A failure of the model is an `outcome`; only the server's death rejects. */
  readonly result: Promise<PromptResult>;
  readonly #emitter = new EventEmitter();
  readonly #events = on(this.#emitter, "event", { close: ["end"] }) as AsyncIterable<[Event]>;
  readonly #connection: Connection;
  readonly #runId: string | undefined;
  #sessionId: string | undefined;

  constructor(
    connection: Connection,
    started: PromptResult,
    sessionId?: string,
    signal?: AbortSignal,
  ) {
    this.#connection = connection;
    this.#runId = started.runId;
    this.#sessionId = sessionId;
    this.result = started.runId ? this.#follow(started, signal) : Promise.resolve(started);
    const end = () => this.#emitter.emit("end");
    this.result.then(end, end);
  }

  /** Leaving the loop early does not stop the run: the prompt's signal does. */
  async *[Symbol.asyncIterator](): AsyncGenerator<Event> {
    for await (const [event] of this.#events) yield event;
    await this.result;
  }

  /** Gives the model more to go on at its next turn. Throws `NoActiveRun` if the run is over. */
  steer(text: string): Promise<PromptResult> {
    return this.#connection.request("session/steer", { ...this.#address, text });
  }

  get #address() {
    return { sessionId: this.#sessionId, runId: this.#runId };
  }

  async #follow(started: PromptResult, signal?: AbortSignal): Promise<PromptResult> {
    const { gone } = this.#connection;
    const cleanups: (() => void)[] = [];
    const whenAborted = (source: AbortSignal | undefined, act: () => void) => {
      if (source?.aborted) act();
      source?.addEventListener("abort", act);
      cleanups.push(() => source?.removeEventListener("abort", act));
    };
    let text: string | undefined;
    try {
      return await new Promise<PromptResult>((resolve, reject) => {
        whenAborted(gone, () => reject(gone.reason as Error));
        whenAborted(signal, () => {
          this.#connection.request("session/abort", this.#address).catch(reject);
        });
        const stop = this.#connection.onEvent(({ sessionId, runId, event }) => {
          if (runId !== this.#runId) return;
          this.#sessionId = sessionId;
          this.#emitter.emit("event", event);
          if (event.type === "message_end" && event.message.role === "assistant") {
            text = textOf(event.message.content);
          } else if (event.type === "agent_settled") {
            const { outcome, aborted, error, usage, cleared, changedFiles, refused } = event;
            const settled = { outcome, aborted, error, usage, cleared, changedFiles, refused };
            resolve({ ...started, ...settled, output: event.output, text });
          }
        });
        cleanups.push(stop);
      });
    } finally {
      for (const cleanup of cleanups) cleanup();
    }
  }
}
