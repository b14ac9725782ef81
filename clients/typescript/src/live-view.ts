import type { Connection } from "./connection.js";
import { remarksIn } from "./items.js";
import type { EventParams, SessionState } from "./protocol.js";
import { reduce, viewOf, withEarlier, type View } from "./view.js";

/** How many messages are fetched at a time. */
const PAGE = 200;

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
      const [snapshot, { jobs }] = await Promise.all([
        this.#connection.request("session/snapshot", { history: true, limit: PAGE }),
        this.#connection.request("jobs/list", {}),
      ]);
      const view = carryOver(viewOf(snapshot, jobs), this.#view);
      const remarks = backlog
        .filter(({ sessionId, seq }) => sessionId === view.state.sessionId && seq <= view.seq)
        .flatMap(({ event }) => remarksIn(event));
      this.#show(backlog.reduce(reduce, { ...view, items: [...view.items, ...remarks] }));
    } finally {
      this.#backlogs.delete(backlog);
    }
  }

  /** Puts the page before the view's first item in front of it, if there is one. */
  async loadEarlier(): Promise<void> {
    const { sessionId, earlier: cursor } = this.#view ?? {};
    if (!cursor) return;
    const params = { sessionId, cursor, limit: PAGE };
    const page = await this.#connection.request("session/history", params);
    const view = this.#view;
    if (view?.earlier === cursor && view.sessionId === sessionId)
      this.#show(withEarlier(view, page));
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
    } else if (type === "model_select" && params.sessionId === view.sessionId) {
      this.#checkModel().catch(this.#listener.onError);
    }
  }

  /** Reads what depends on the model and is in no event. */
  async #checkModel(): Promise<void> {
    const now = await this.#connection.request("session/state", {});
    const { sessionId, modelProblem, thinkingLevels } = now;
    if (this.#view) this.adopt({ ...this.#view.state, sessionId, modelProblem, thinkingLevels });
  }

  #show(view: View): void {
    this.#view = view;
    this.#listener.onView(view);
  }
}

/** Keeps what no snapshot has: the work of children, and attempts that have ended. */
function carryOver(view: View, old: View | undefined): View {
  if (old?.sessionId !== view.sessionId) return view;
  const children = new Map(
    old.items.flatMap((item) =>
      item.kind === "tool" && item.child ? [[item.id, item.child]] : [],
    ),
  );
  const items = view.items.map((item) => {
    const child = item.kind === "tool" && children.get(item.id);
    return child ? { ...item, child } : item;
  });
  return { ...view, items, attempts: view.attempts.length ? view.attempts : old.attempts };
}
