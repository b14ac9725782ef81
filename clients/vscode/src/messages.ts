// What the extension and its webview say to each other.
import type { Approval, Attempt, Diagnostic, Dialog, DialogAnswer } from "pi-rpc-client";
import type { Image, Job, PlanStep } from "pi-rpc-client";
import type { Changes } from "./item-changes.js";

/** One of the extension's commands, which a button in the chat can run. */
export type Action = `piRpc.${string}`;

export interface Button {
  title: string;
  command: Action;
  args?: unknown[];
}

export interface Problem {
  text: string;
  actions: Button[];
}

export interface Question {
  id: string;
  callId: string;
  title: string;
  /** Exactly what will run. Absent for a change to a file. */
  detail?: string;
  /** The change to a file, as a unified diff. */
  patch?: string | undefined;
  /** What "Always" would cover. Without it, that answer is not offered. */
  always?: string | undefined;
  /** The rules that can be saved for the project. */
  rules?: string[] | undefined;
  caution?: string | undefined;
  /** The child or the attempt that it comes from. */
  asker?: string | undefined;
}

/** Everything around the transcript. */
export interface Status {
  /** Absent when there is nothing to stop. */
  activity?: string;
  queue: { id: string; text: string; followUp: boolean }[];
  /** The labels of what goes with the next prompt. */
  attachments: string[];
  diagnostics: Diagnostic[];
  question?: Question;
  dialog?: Dialog & Pick<Question, "asker">;
  problem?: Problem;
  /** Why no prompt can be sent yet. */
  setup?: string;
  /** How the last run ended, if it can be taken up again. */
  unfinished?: "interrupted" | "failed";
  /** The session works in a private copy of the project. */
  inCopy?: boolean;
  plan: PlanStep[];
  jobs: readonly Job[];
  attempts: readonly Attempt[];
  /** The model, the permissions and the like, each with the command that changes it. */
  settings: (Button & { hint: string })[];
  /** There are messages before the first that is drawn. */
  earlier: boolean;
}

export interface Completion {
  /** What is put in the box. */
  text: string;
  description?: string;
}

/** What a tab remembers of its draft through a reload. */
export interface LeftInTab {
  id: string;
  text: string;
}

export type ToWebview =
  /** The box now has all of the draft, which has this id. */
  | { type: "draftId"; id: string }
  | { type: "draw"; changes: Changes; status: Status; now: number }
  /** Puts `text` ahead of what is in the box, in the place of `replaces` if that is still there. */
  | { type: "compose"; text: string; replaces?: string }
  | { type: "completions"; query: string; items: Completion[] };

export type FromWebview =
  | { type: "ready"; left?: LeftInTab | undefined }
  | { type: "draft"; text: string }
  | { type: "send"; text: string; behavior: "steer" | "followUp" }
  | { type: "answer"; id: string; decision: Approval["decision"]; reason?: string }
  /** What has been typed into a dialog so far. */
  | { type: "replyDraft"; id: string; text: string }
  | { type: "reply"; id: string; value: DialogAnswer["value"] }
  | { type: "dismiss" }
  | { type: "complain"; text: string }
  /** The query starts with `@` for files, or with `/` for commands. */
  | { type: "complete"; query: string }
  | { type: "attachImage"; name: string; image: Image }
  | { type: "attachFile"; path: string }
  | { type: "pickFiles" }
  | { type: "detach"; index: number }
  | { type: "takeBackQueue" | "retry" | "loadEarlier" }
  | { type: "stopCall" | "backgroundCall" | "stopJob" | "stopAttempt"; id: string }
  | { type: "open"; path: string; line?: number }
  | { type: "copy"; text: string }
  | { type: "action"; command: Action; args?: unknown[] };
