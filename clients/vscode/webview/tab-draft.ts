// The tab's own copy of the box's text. It outlives a reload, which a message on its way does not.
import type { LeftInTab } from "../src/messages.js";

const KEY = "piRpc.draft";

let draftId: string | undefined;

export function leftInTab(): LeftInTab | undefined {
  try {
    return (JSON.parse(sessionStorage.getItem(KEY) ?? "null") as LeftInTab | null) ?? undefined;
  } catch {
    return undefined; // A browser may forbid storage.
  }
}

/** Until it is given the draft's `id`, the box lacks what was left, so that is not overwritten. */
export function keepInTab(text: string, id = draftId): void {
  draftId = id;
  try {
    if (id) sessionStorage.setItem(KEY, JSON.stringify({ id, text }));
  } catch {
    // The text is too long, and the extension's copy must do. An older one must not replace that.
    if (text) keepInTab("");
  }
}
