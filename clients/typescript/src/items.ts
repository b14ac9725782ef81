import type { AssistantMessage, Event, ImageBlock, Message, Notice } from "./protocol.js";
import type { StoredToolCall, ToolCallBlock, ToolResult, UserMessage } from "./protocol.js";

type Block = AssistantMessage["content"][number];

/** Only the end of a tool's output is kept, so that a flood costs little to draw. */
export const MAX_OUTPUT = 65_536;

export interface ToolItem {
  kind: "tool";
  id: string;
  name: string;
  /** Only the tool's name while the call is pending. */
  title: string;
  args: Record<string, unknown>;
  /** An `interrupted` call has no result, and no run is working on it. */
  status: "pending" | "running" | "done" | "failed" | "denied" | "interrupted";
  output: string;
  /** While it runs: when it began, in Unix milliseconds. */
  startedAt?: number;
  durationMs?: number;
  /** The absolute path of the file that it touches. */
  path?: string;
  line?: number;
  /** For an edit or a write: the change, as a unified diff. */
  patch?: string;
  /** For a call of `agent` that was seen running: what the child has done. */
  child?: Conversation;
}

/** Draw `items`, then `reply`. An item that has not changed keeps its identity. */
export interface Conversation {
  readonly sessionId: string;
  readonly seq: number;
  readonly items: readonly Item[];
  /** The blocks of the reply that is streaming. */
  readonly reply: readonly Item[];
}

/** A file or an image that came with a prompt. */
export interface Attached {
  title: string;
  /** What the model was shown. Empty for an image. */
  text: string;
  image?: ImageBlock;
}

/** One thing to draw. Only `text`, `thinking`, `summary` and `attempts` are Markdown. */
export type Item =
  | { kind: "user"; text: string; attachments: Attached[] }
  | { kind: "text" | "thinking" | "summary" | "attempts"; text: string }
  | { kind: "notice"; level: Notice["level"]; text: string }
  | ToolItem;

export function textOf(content: string | readonly (Block | ImageBlock)[]): string {
  if (typeof content === "string") return content;
  return content.flatMap((block) => (block.type === "text" ? [block.text] : [])).join("\n");
}

export function notice(level: Notice["level"], text: string): Item {
  return { kind: "notice", level, text };
}

/** What extensions say is in no snapshot. */
export function remarksIn(event: Event): Item[] {
  if (event.type === "notice") return [notice(event.level, event.message)];
  if (event.type !== "extension_error") return [];
  return [notice("error", `${event.extensionPath}: ${event.error}`)];
}

export function toolItem({ id, name, arguments: args }: Omit<ToolCallBlock, "type">): ToolItem {
  return { kind: "tool", id, name, title: name, args, status: "pending", output: "" };
}

export function described({ title, locations }: Pick<StoredToolCall, "title" | "locations">) {
  return { title, ...locations?.[0] };
}

export function blockItem(block: Block): Item {
  if (block.type === "toolCall") return toolItem(block);
  return { kind: block.type, text: block.type === "text" ? block.text : block.thinking };
}

export function finished(
  result: Pick<ToolResult, "content" | "details" | "isError" | "denied">,
  durationMs: number | undefined,
) {
  const patch = (result.details as { patch?: unknown } | null | undefined)?.patch;
  return {
    status: result.denied ? "denied" : result.isError ? "failed" : "done",
    startedAt: undefined,
    durationMs,
    output: textOf(result.content).slice(-MAX_OUTPUT),
    ...(typeof patch === "string" && { patch }),
  } as const;
}

/** Returns the items of a run that has ended, in which no call can still be waiting or running. */
export function withCallsEnded(items: readonly Item[]): readonly Item[] {
  return items.map((item) => {
    if (item.kind !== "tool" || !["pending", "running"].includes(item.status)) return item;
    const child = item.child && { ...item.child, items: withCallsEnded(item.child.items) };
    return { ...item, status: "interrupted", startedAt: undefined, ...(child && { child }) };
  });
}

export function withTool(
  items: readonly Item[],
  id: string,
  change: (tool: ToolItem) => Partial<ToolItem>,
): readonly Item[] {
  const index = items.findLastIndex((item) => item.kind === "tool" && item.id === id);
  const tool = items[index];
  return tool?.kind === "tool" ? items.with(index, { ...tool, ...change(tool) }) : items;
}

export function withMessage(items: readonly Item[], message: Message): readonly Item[] {
  if (message.role !== "toolResult") return [...items, ...itemsOf(message)];
  return withTool(items, message.toolCallId, () => finished(message, message.durationMs));
}

function itemsOf(message: Message): Item[] {
  switch (message.role) {
    case "user":
      return [userItem(message)];
    case "assistant":
      return replyItems(message);
    case "bashExecution": {
      const { command, output, exitCode } = message;
      const call = toolItem({ id: "", name: "bash", arguments: { command } });
      return [{ ...call, title: command, output, status: exitCode === 0 ? "done" : "failed" }];
    }
    case "custom":
      if (message.customType === "attempts") {
        return [{ kind: "attempts", text: textOf(message.content) }];
      }
      return message.display ? [notice("info", textOf(message.content))] : [];
    case "branchSummary":
    case "compactionSummary":
      return [{ kind: "summary", text: message.summary }];
    default:
      return [];
  }
}

function userItem({ content }: UserMessage): Item {
  if (typeof content === "string") return { kind: "user", text: content, attachments: [] };
  const typed = content.filter((block) => !("attachment" in block));
  const attachments = content.flatMap((block): Attached[] => {
    if (block.type === "image") return [{ title: "Image", text: "", image: block }];
    return block.attachment ? [{ title: block.attachment.title, text: block.text }] : [];
  });
  return { kind: "user", text: textOf(typed), attachments };
}

function replyItems({ content, stopReason, errorMessage }: AssistantMessage): Item[] {
  const items = content.map(blockItem);
  // The calls of a broken reply are never run.
  const prose = items.filter((item) => item.kind !== "tool");
  if (stopReason === "aborted") return [...prose, notice("info", "Stopped.")];
  if (stopReason === "error") return [...prose, notice("error", errorMessage ?? "It failed.")];
  if (stopReason === "length") return [...items, notice("warning", "The reply hit its limit.")];
  return items;
}
