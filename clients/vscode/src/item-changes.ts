// How the transcript gets to the webview: only the items that changed, and likewise for a child's.
import type { Conversation, Item } from "pi-rpc-client";

export interface Changes {
  length: number;
  changed: { index: number; item: Item; child?: Changes }[];
}

export function itemsOf(conversation: Conversation | undefined): Item[] {
  return conversation ? [...conversation.items, ...conversation.reply] : [];
}

function childItems(item: Item | undefined): Item[] {
  return itemsOf(item?.kind === "tool" ? item.child : undefined);
}

export function changesOf(before: readonly Item[], after: readonly Item[]): Changes {
  const changed = after.flatMap((item, index): Changes["changed"] => {
    if (item === before[index]) return [];
    if (item.kind !== "tool" || !item.child) return [{ index, item }];
    const child = changesOf(childItems(before[index]), childItems(item));
    return [{ index, item: { ...item, child: { ...item.child, items: [], reply: [] } }, child }];
  });
  return { length: after.length, changed };
}

/** Returns the items after the changes. One that has not changed keeps its identity. */
export function withChanges(before: readonly Item[], { length, changed }: Changes): Item[] {
  const after = before.slice(0, length);
  for (const { index, item, child } of changed) {
    after[index] =
      child && item.kind === "tool" && item.child
        ? {
            ...item,
            child: { ...item.child, items: withChanges(childItems(before[index]), child) },
          }
        : item;
  }
  return after;
}
