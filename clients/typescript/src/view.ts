// From events to what a front end draws. It is free of Node, so that it runs in a browser too.
import { blockItem, described, finished, MAX_OUTPUT, notice, remarksIn } from "./items.js";
import { toolItem, withCallsEnded, withMessage, withTool } from "./items.js";
import type { Conversation, Item } from "./items.js";
import type { AssistantMessageEvent, Attempt, Event, EventParams, History } from "./protocol.js";
import type { Job, RunningTool, SessionState, Snapshot, ToolExecutionStart } from "./protocol.js";

export type { Attached, Conversation, Item, ToolItem } from "./items.js";

export interface View extends Conversation {
  /**
   * Events update `phase`, `leafId`, `queue`, `name`, `model`, `thinkingLevel`, `contextUsage`,
   * `cost`, `plan`, `interrupted` and `diagnostics`.
   */
  readonly state: SessionState;
  /** The background jobs that are running. */
  readonly jobs: readonly Job[];
  /** The attempts that are running, or that have ended and are still open. */
  readonly attempts: readonly Attempt[];
  /** The last run failed, so `session/retry` is worth offering. */
  readonly failed: boolean;
  /** The cursor for `session/history`, if there are messages before `items`. */
  readonly earlier: string | undefined;
  /** The context is another now, so `items` needs a new snapshot. */
  readonly stale: boolean;
}

export function viewOf(snapshot: Snapshot, jobs: readonly Job[] = []): View {
  const last = snapshot.messages.at(-1);
  return {
    sessionId: snapshot.state.sessionId,
    seq: snapshot.seq,
    state: snapshot.state,
    items: snapshot.runningTools.reduce(withRunningTool, historyOf(snapshot)),
    reply: snapshot.streamingMessage?.content.map(blockItem) ?? [],
    jobs,
    attempts: snapshot.attempts ?? [],
    failed: last?.role === "assistant" && last.stopReason === "error",
    earlier: snapshot.nextCursor,
    stale: false,
  };
}

/** Returns the view with a page of `session/history` put before its items. */
export function withEarlier(view: View, page: History): View {
  return { ...view, items: [...historyOf(page), ...view.items], earlier: page.nextCursor };
}

/** Returns the view as it stands once its server has gone. */
export function ended(view: View): View {
  return {
    ...view,
    state: { ...view.state, phase: "idle", queue: [] },
    items: withCallsEnded([...view.items, ...view.reply]),
    reply: [],
    jobs: [],
    attempts: [],
  };
}

function historyOf({ messages, toolCalls }: History): readonly Item[] {
  let items: readonly Item[] = [];
  let next = 0;
  for (const message of messages) {
    items = withMessage(items, message);
    for (let call = toolCalls[next]; call?.entryId === message.entryId; call = toolCalls[++next]) {
      const shown = { ...described(call), status: call.status ?? "pending" };
      items = withTool(items, call.toolCallId, () => shown);
    }
  }
  // A result of an earlier release does not say that it is a refusal, but its call's status does.
  for (const { toolCallId, status } of toolCalls) {
    if (status === "denied") items = withTool(items, toolCallId, () => ({ status }));
  }
  return items;
}

/**
 * The view after an event. A child's events go to its call. Those of other sessions, and those that
 * it has seen, leave it be.
 */
export function reduce(view: View, params: EventParams): View {
  const { sessionId, seq, event, cost } = params;
  if (sessionId !== view.sessionId) return withoutClosed(follow(view, params), params);
  if (seq <= view.seq) return view;
  const state = nextState(view.state, event);
  return {
    ...follow(view, params),
    state: cost ? { ...state, cost } : state,
    jobs: nextJobs(view.jobs, event),
    attempts: nextAttempts(view.attempts, event),
    failed:
      event.type === "agent_settled"
        ? event.outcome === "error"
        : view.failed && event.type !== "agent_start",
    stale:
      view.stale ||
      event.type === "session_tree" ||
      (event.type === "compaction_end" && !!event.result),
  };
}

function follow<Shown extends Conversation>(shown: Shown, params: EventParams): Shown {
  const { sessionId, seq, event } = params;
  if (sessionId === shown.sessionId) {
    if (seq <= shown.seq) return shown;
    const items = nextItems(shown.items, event);
    return { ...shown, seq, items, reply: nextReply(shown.reply, event) };
  }
  for (let index = shown.items.length - 1; index >= 0; index--) {
    const item = shown.items[index];
    if (item?.kind !== "tool" || item.status !== "running" || !item.child) continue;
    const child = follow(item.child, params);
    if (child !== item.child)
      return { ...shown, items: shown.items.with(index, { ...item, child }) };
  }
  return shown;
}

/** While attempts run, each keeps its row to show how it ended. */
function withoutClosed(view: View, { sessionId, event }: EventParams): View {
  if (event.type !== "session_shutdown" || view.state.phase === "attempts") return view;
  const attempts = view.attempts.filter((attempt) => attempt.sessionId !== sessionId);
  if (attempts.length === view.attempts.length) return view;
  return { ...view, attempts: attempts.some((attempt) => attempt.sessionId) ? attempts : [] };
}

function nextJobs(jobs: readonly Job[], event: Event): readonly Job[] {
  if (event.type !== "job_start" && event.type !== "job_end") return jobs;
  const others = jobs.filter(({ jobId }) => jobId !== event.job.jobId);
  return event.type === "job_start" ? [...others, event.job] : others;
}

function nextAttempts(attempts: readonly Attempt[], event: Event): readonly Attempt[] {
  switch (event.type) {
    case "attempts_start":
      return event.attempts;
    case "attempt_update":
      return attempts.map((each) => (each.number === event.attempt.number ? event.attempt : each));
    case "attempts_end":
      return event.result.outcome === "applied" ? [] : event.result.attempts;
    default:
      return attempts;
  }
}

function nextState(state: SessionState, event: Event): SessionState {
  switch (event.type) {
    case "phase_changed":
      return { ...state, phase: event.phase };
    case "message_end":
      return { ...state, leafId: event.entryId };
    case "agent_start":
      return { ...state, interrupted: undefined, modelProblem: undefined };
    case "plan_update":
      return { ...state, plan: event.plan.length ? event.plan : undefined };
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
      return withTool(items, event.toolCallId, () => finished(event.result, event.durationMs));
    case "child_start":
      return withTool(items, event.toolCallId, () => ({
        child: { sessionId: event.childSessionId, seq: -1, items: [], reply: [] },
      }));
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
      return withError(withCallsEnded(items), event.error?.message);
    case "attempts_end":
      return withError(items, event.result.error?.message);
    default:
      return items;
  }
}

function withRunningTool(items: readonly Item[], tool: ToolExecutionStart | RunningTool) {
  return withTool(items, tool.toolCallId, () => ({
    status: "running",
    output: "output" in tool ? tool.output : "",
    startedAt: ("startedAt" in tool ? tool.startedAt : undefined) ?? Date.now(),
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
