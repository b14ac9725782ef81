import { isDeepStrictEqual } from "node:util";
import type { Row } from "./outline.js";

/**
 * The tree's rows, fetched ahead of a redraw. From the start of a redraw until it has the new rows,
 * VS Code cannot tell which row a click was on, so a redraw must not wait for the server.
 */
export class Rows {
  shown: Row[] = [];
  #stale = false;
  #fetching = false;

  constructor(
    private readonly fetch: () => Promise<Row[]>,
    private readonly redraw: () => void,
  ) {}

  /** Calls that come during a fetch share one more. Rows that are the same are not redrawn. */
  async refresh(): Promise<void> {
    this.#stale = true;
    if (this.#fetching) return;
    this.#fetching = true;
    while (this.#stale) {
      this.#stale = false;
      const rows = await this.fetch().catch(() => []); // The chat shows why the server is not there.
      if (isDeepStrictEqual(rows, this.shown)) continue;
      this.shown = rows;
      this.redraw();
    }
    this.#fetching = false;
  }
}
