import type { Tree, TreeNode } from "pi-rpc-client";

export interface Row {
  node: TreeNode;
  /** Whether the conversation goes on from here. */
  current: boolean;
  /** Whether it starts a branch that was left, the rest of which is `children`. */
  aside: boolean;
  children: Row[];
}

/**
 * The points that are worth going back to. A line of messages is a flat list, so depth grows only
 * where a branch leaves it.
 */
export function outline({ nodes, leafId }: Tree): Row[] {
  const midTurn = new Set(nodes.filter((n) => n.role === "toolResult").map((n) => n.parentId));
  const isShown = ({ id, type, role }: TreeNode) =>
    role === "user" ||
    (role === "assistant" && !midTurn.has(id)) ||
    type === "compaction" ||
    type === "branch_summary";

  // Parents come first in the list, so one pass finds each node's nearest shown ancestor.
  const nearest = new Map<string | null, TreeNode | undefined>();
  const children = new Map<TreeNode | undefined, TreeNode[]>();
  for (const node of nodes) {
    const parent = nearest.get(node.parentId);
    nearest.set(node.id, isShown(node) ? node : parent);
    if (isShown(node)) children.set(parent, [...(children.get(parent) ?? []), node]);
  }
  const leaf = nearest.get(leafId);
  const path = new Set<TreeNode>();
  for (let node = leaf; node; node = nearest.get(node.parentId)) path.add(node);

  const rowsAfter = (start: TreeNode | undefined, onPath: boolean): Row[] => {
    const rows: Row[] = [];
    let node = start;
    do {
      const choices = children.get(node) ?? [];
      node = onPath ? choices.find((each) => path.has(each)) : choices.at(-1);
      for (const other of choices.filter((each) => each !== node)) {
        rows.push({ node: other, current: false, aside: true, children: rowsAfter(other, false) });
      }
      if (node) rows.push({ node, current: node === leaf, aside: false, children: [] });
    } while (node);
    return rows;
  };
  return rowsAfter(undefined, true);
}
