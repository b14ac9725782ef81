// From events to what a front end draws. Pure, and free of Node, so that it runs in a browser too.
import {
  blockItem,
  described,
  finished,
  MAX_OUTPUT,
  notice,
  remarksIn,
  toolItem,
} from "./items.js";
import { withMessage, withTool, type Item } from "./items.js";
import type { AssistantMessageEvent, Event, EventParams, RunningTool } from "./protocol.js";
import type { SessionState, Snapshot, ToolExecutionStart } from "./protocol.js";

export type { Attached, Item, ToolItem } from "./items.js";

/** Draw `items`, then `reply`. An item that has not changed keeps its identity. */
export interface View {
  readonly seq: number;
  /**
   * Events update `phase`, `leafId`, `queue`, `name`, `model`, `thinkingLevel`, `contextUsage`
   * and `diagnostics`.
   */
  readonly state: SessionState;
  readonly items: readonly Item[];
  /** The blocks of the reply that is streaming. */
  readonly reply: readonly Item[];
  /** The context is another now, so `items` needs a new snapshot. */
  readonly stale: boolean;
}

export function viewOf(snapshot: Snapshot): View {
  return {
    seq: snapshot.seq,
    state: snapshot.state,
    items: snapshot.runningTools.reduce(withRunningTool, historyOf(snapshot)),
    reply: snapshot.streamingMessage?.content.map(blockItem) ?? [],
    stale: false,
  };
}

function historyOf({ messages, toolCalls }: Snapshot): readonly Item[] {
  let items: readonly Item[] = [];
  let next = 0;
  for (const message of messages) {
    items = withMessage(items, message);
    for (let call = toolCalls[next]; call?.entryId === message.entryId; call = toolCalls[++next]) {
      const shown = described(call);
      items = withTool(items, call.toolCallId, () => shown);
    }
  }
  return items;
}

/** The view after an event. Events of other sessions, and those that it has seen, leave it be. */
export function reduce(view: View, { sessionId, seq, event }: EventParams): View {
  if (sessionId !== view.state.sessionId || seq <= view.seq) return view;
  return {
    seq,
    state: nextState(view.state, event),
    items: nextItems(view.items, event),
    reply: nextReply(view.reply, event),
    stale:
      view.stale ||
      event.type === "session_tree" ||
      (event.type === "compaction_end" && !!event.result),
  };
}

function nextState(state: SessionState, event: Event): SessionState {
  switch (event.type) {
    case "phase_changed":
      return { ...state, phase: event.phase };
    case "message_end":
      return { ...state, leafId: event.entryId };
    case "queue_update":
      return { ...state, queue: event.items };
    case "session_info_changed":
      return { ...state, name: event.name };
    case "model_select":
      return {
        ...state,
        model: event.model,
        modelFallbackMessage: undefined,
        contextUsage: event.contextUsage,
      };
    case "turn_end":
      return { ...state, contextUsage: event.contextUsage };
    case "thinking_level_changed":
      return { ...state, thinkingLevel: event.level };
    case "diagnostic":
      return { ...state, diagnostics: [...state.diagnostics, event] };
    default:
      return state;
  }
}

function nextItems(items: readonly Item[], event: Event): readonly Item[] {
  switch (event.type) {
    case "message_end":
      return withMessage(items, event.message);
    case "tool_execution_start":
      return withRunningTool(items, event);
    case "tool_execution_update":
      return withTool(items, event.toolCallId, ({ output }) => ({
        output: ((event.skippedBytes ? "" : output) + event.delta).slice(-MAX_OUTPUT),
      }));
    case "tool_execution_end":
      return withTool(items, event.toolCallId, () => finished(event.result));
    case "notice":
    case "extension_error":
      return [...items, ...remarksIn(event)];
    case "auto_retry_start": {
      const wait = `Trying again in ${Math.ceil(event.delayMs / 1000)} s`;
      return [...items, notice("info", `${wait} (${event.attempt} of ${event.maxAttempts}).`)];
    }
    case "compaction_end":
      return withError(items, event.errorMessage);
    case "agent_settled":
      return withError(items, event.error?.message);
    default:
      return items;
  }
}

function withRunningTool(items: readonly Item[], tool: ToolExecutionStart | RunningTool) {
  return withTool(items, tool.toolCallId, () => ({
    status: "running",
    output: "output" in tool ? tool.output : "",
    ...described(tool),
  }));
}

/** A failed run repeats the error of its last reply, if a reply is what failed. */
function withError(items: readonly Item[], message: string | undefined): readonly Item[] {
  const last = items.at(-1);
  if (!message || (last?.kind === "notice" && last.text === message)) return items;
  return [...items, notice("error", message)];
}

function nextReply(reply: readonly Item[], event: Event): readonly Item[] {
  if (event.type === "message_end" && event.message.role === "assistant") return [];
  if (event.type !== "message_update") return reply;
  const piece = event.assistantMessageEvent;
  const block = nextBlock(reply[piece.contentIndex], piece);
  return block ? reply.toSpliced(piece.contentIndex, 1, block) : reply;
}

function nextBlock(block: Item | undefined, piece: AssistantMessageEvent): Item | undefined {
  switch (piece.type) {
    case "text_start":
      return { kind: "text", text: "" };
    case "thinking_start":
      return { kind: "thinking", text: "" };
    case "text_delta":
    case "thinking_delta":
      return block && "text" in block ? { ...block, text: block.text + piece.delta } : undefined;
    case "toolcall_start":
      return toolItem({ id: piece.id, name: piece.toolName, arguments: {} });
    case "toolcall_end":
      return toolItem(piece.toolCall);
    default:
      return undefined;
  }
}
