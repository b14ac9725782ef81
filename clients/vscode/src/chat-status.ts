// From the session's state to what the chat shows around the transcript.
import type { ApprovalRequest, Dialog, Item, SessionState, View } from "pi-rpc-client";
import type { Problem, Question, Status } from "./messages.js";

const ACTIVITIES: Partial<Record<SessionState["phase"], string>> = {
  turn: "Working",
  compaction: "Compacting",
  branching: "Going back",
  branch_summary: "Summarising",
  shell: "Running a command",
  attempts: "Running attempts",
};
const PERMISSIONS: Record<SessionState["permissions"], string> = {
  ask: "asks first",
  acceptEdits: "accepts edits",
  auto: "never asks",
  readOnly: "read-only",
};

interface Sources {
  view: View | undefined;
  request: ApprovalRequest | undefined;
  dialog: Dialog | undefined;
  problem: Problem | undefined;
  attachments: string[];
}

export function statusOf({ view, request, dialog, problem, attachments }: Sources): Status {
  const state = view?.state;
  const { phase = "idle", queue = [], diagnostics = [], modelFallbackMessage } = state ?? {};
  const waiting = request ?? dialog;
  const unfinished = state?.interrupted ? "interrupted" : view?.failed ? "failed" : undefined;
  return {
    activity: waiting ? "Waiting for you" : ACTIVITIES[phase],
    queue: queue.map(({ id, text, queue }) => ({ id, text, followUp: queue === "followUp" })),
    attachments,
    diagnostics: [
      ...(modelFallbackMessage
        ? [{ severity: "warning", message: modelFallbackMessage } as const]
        : []),
      ...diagnostics,
    ],
    question: request && { ...questionOf(request), asker: view && askerOf(view, request) },
    dialog: dialog && { ...dialog, asker: view && askerOf(view, dialog) },
    problem,
    setup: problem ? undefined : state?.modelProblem?.message,
    unfinished: phase === "idle" ? unfinished : undefined,
    inCopy: !!state?.worktree,
    plan: state?.plan ?? [],
    jobs: view?.jobs ?? [],
    attempts: view?.attempts ?? [],
    settings: state ? settingsOf(state) : [],
    earlier: !!view?.earlier,
  };
}

function questionOf(request: ApprovalRequest): Question {
  const { questionId, toolCallId, toolName, args, patch, always, rules, caution } = request;
  const asked = { id: questionId, callId: toolCallId, always, rules, caution };
  // The card names the child on a line of its own.
  const title = request.parent ? request.title.replace(/^\[.*?\] /, "") : request.title;
  if (request.change) return { ...asked, title, patch };
  if (toolName !== "bash" || typeof args.command !== "string") {
    return { ...asked, title, detail: JSON.stringify(args, null, 2) };
  }
  const where = request.outsideSandbox ? " outside the sandbox" : "";
  return { ...asked, title: `Run this command${where}`, detail: args.command };
}

function askerOf(view: View, { sessionId, parent }: ApprovalRequest | Dialog): string | undefined {
  const attempt = view.attempts.find((each) => each.sessionId === (parent?.sessionId ?? sessionId));
  const child = parent && (callTitle(view.items, sessionId) ?? "A child agent");
  if (attempt) return [`Attempt ${attempt.number}`, child].filter(Boolean).join(", ");
  return child;
}

function callTitle(items: readonly Item[], childId: string): string | undefined {
  for (const item of items) {
    if (item.kind !== "tool" || !item.child) continue;
    const title =
      item.child.sessionId === childId ? item.title : callTitle(item.child.items, childId);
    if (title) return title;
  }
  return undefined;
}

function settingsOf(state: SessionState): Status["settings"] {
  const { model, thinkingLevel, thinkingLevels, permissions, sandbox, cost } = state;
  const shown: Status["settings"] = [];
  const add = (title: string, hint: string, command: string) =>
    shown.push({ title, hint, command: `piRpc.${command}` });
  add(model?.name ?? "no model", "Choose the model", "pickModel");
  if (thinkingLevels.length > 1) {
    add(`thinking ${thinkingLevel}`, "Set the thinking level", "pickThinking");
  }
  add(PERMISSIONS[permissions], "Set the permissions", "pickPermissions");
  const confined = sandbox && sandbox.mode !== "off" && sandbox.mechanism !== "none";
  const mode = sandbox?.mode === "readOnly" ? "read-only sandbox" : "sandbox";
  add(confined ? mode : "no sandbox", "Set the sandbox", "pickSandbox");
  if (cost?.total) {
    const dollars = `$${cost.total.toFixed(cost.total < 0.1 ? 4 : 2)}${cost.unknown ? "+" : ""}`;
    const hint = cost.unknown ? "The cost so far, of the tokens with a price" : "The cost so far";
    add(dollars, hint, "showCost");
  }
  if (state.messageCount || state.leafId) add("changes", "Show the session's changes", "showDiff");
  return shown;
}
