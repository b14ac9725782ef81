import type { Connection } from "./connection.js";
import type { EventParams } from "./protocol.js";
import { reduce, viewOf, type View } from "./view.js";

export interface ViewListener {
  onView: (view: View) => void;
  /** Takes the failure of a snapshot that an event called for. */
  onError: (error: unknown) => void;
}

/** Keeps the view of the current session up to date, through branches, compactions and switches. */
export class LiveView {
  /** Stops following. */
  readonly stop: () => void;
  readonly #connection: Connection;
  readonly #listener: ViewListener;
  /** For each snapshot on its way, the events that have come since it was asked for. */
  readonly #backlogs = new Set<EventParams[]>();
  #view: View | undefined;

  /** There is no view until the first `refresh`. */
  constructor(connection: Connection, listener: ViewListener) {
    this.#connection = connection;
    this.#listener = listener;
    this.stop = connection.onEvent((params) => this.#take(params));
  }

  /** Takes a snapshot. Needed again only after going back to a session that was kept open. */
  async refresh(): Promise<void> {
    const backlog: EventParams[] = [];
    this.#backlogs.add(backlog);
    try {
      const snapshot = await this.#connection.request("session/snapshot", {});
      this.#show(backlog.reduce(reduce, viewOf(snapshot)));
    } finally {
      this.#backlogs.delete(backlog);
    }
  }

  #take(params: EventParams): void {
    for (const backlog of this.#backlogs) backlog.push(params);
    if (!this.#view) return;
    const { type } = params.event;
    const wasStale = this.#view.stale;
    const view = reduce(this.#view, params);
    if (view !== this.#view) this.#show(view);
    if (type === "session_start" || (view.stale && !wasStale)) {
      this.refresh().catch(this.#listener.onError);
    } else if (type === "turn_end" || type === "model_select") {
      this.#measure().catch(this.#listener.onError);
    }
  }

  /** No event carries the use of the context. */
  async #measure(): Promise<void> {
    const { sessionId, contextUsage } = await this.#connection.request("session/state", {});
    if (this.#view?.state.sessionId !== sessionId) return;
    this.#show({ ...this.#view, state: { ...this.#view.state, contextUsage } });
  }

  #show(view: View): void {
    this.#view = view;
    this.#listener.onView(view);
  }
}
