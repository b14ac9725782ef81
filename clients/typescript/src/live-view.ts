import type { Connection } from "./connection.js";
import { remarksIn } from "./items.js";
import type { EventParams, SessionState } from "./protocol.js";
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

  /** Takes a snapshot. Events call for any later ones. */
  async refresh(): Promise<void> {
    const backlog: EventParams[] = [];
    this.#backlogs.add(backlog);
    try {
      const snapshot = await this.#connection.request("session/snapshot", {});
      const view = viewOf(snapshot);
      const remarks = backlog
        .filter(({ sessionId, seq }) => sessionId === view.state.sessionId && seq <= view.seq)
        .flatMap(({ event }) => remarksIn(event));
      this.#show(backlog.reduce(reduce, { ...view, items: [...view.items, ...remarks] }));
    } finally {
      this.#backlogs.delete(backlog);
    }
  }

  /** Takes the state that `session/reload` or `session/configure` gave, which no event carries. */
  adopt(state: SessionState): void {
    if (this.#view?.state.sessionId === state.sessionId) this.#show({ ...this.#view, state });
  }

  #take(params: EventParams): void {
    for (const backlog of this.#backlogs) backlog.push(params);
    if (!this.#view) return;
    const { type } = params.event;
    const wasStale = this.#view.stale;
    const view = reduce(this.#view, params);
    if (view !== this.#view) this.#show(view);
    if (type === "session_start" || type === "session_select" || (view.stale && !wasStale)) {
      this.refresh().catch(this.#listener.onError);
    }
  }

  #show(view: View): void {
    this.#view = view;
    this.#listener.onView(view);
  }
}
