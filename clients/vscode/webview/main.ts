import type { Item } from "pi-rpc-client/view";
import type { FromWebview, Status, ToWebview } from "../src/messages.js";
import { dialogCard } from "./dialog.js";
import { panels } from "./panels.js";
import { Transcript } from "./transcript.js";

/** A draw is followed by a rest this many times as long, so a huge reply cannot hold up typing. */
const REST = 4;

const host = acquireVsCodeApi<{ draft: string }>();
const post = (message: FromWebview) => host.postMessage(message);
const byId = (id: string) => document.getElementById(id) as HTMLElement;
const input = byId("input") as HTMLTextAreaElement;
const scroller = byId("scroller");
const transcript = new Transcript(byId("transcript"));

/** Messages that come faster than frames are merged, so the page never falls behind. */
let next: { length: number; changed: Map<number, Item>; status: Status } | undefined;
let status: Status | undefined;
let restUntil = 0;

function draw(): void {
  if (!next) return;
  const start = performance.now();
  const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 40;
  transcript.draw(next.length, next.changed);
  // What has been typed into a dialog must outlast other changes.
  if (next.status.dialog?.questionId !== status?.dialog?.questionId) drawDialog(next.status);
  // Buttons that were replaced on every frame could not be clicked.
  if (JSON.stringify(next.status) !== JSON.stringify(status)) drawStatus((status = next.status));
  const height = scroller.scrollHeight; // Reading it lays the page out, which is most of the cost.
  if (atEnd) scroller.scrollTop = height;
  next = undefined;
  const end = performance.now();
  restUntil = end + REST * (end - start);
}

function drawStatus(shown: Status): void {
  const { activity } = shown;
  byId("panels").replaceChildren(...panels(shown, post));
  byId("activity").textContent = activity ? `${activity}…` : "";
  byId("stop").hidden = !activity;
  byId("send").textContent = activity ? "Steer" : "Send";
  input.placeholder = activity ? "Steer the agent" : "Ask the agent";
}

function drawDialog({ dialog }: Status): void {
  const place = byId("dialog");
  const hadFocus = place.contains(document.activeElement);
  place.replaceChildren();
  if (hadFocus) input.focus();
  if (!dialog) return;
  place.append(
    dialogCard(dialog, (value) => post({ type: "reply", id: dialog.questionId, value })),
  );
  // Not from someone who is in the middle of typing.
  if (document.hasFocus() && !input.value)
    place.querySelector<HTMLElement>("input, textarea")?.focus();
}

function setDraft(draft: string): void {
  input.value = draft;
  host.setState({ draft });
}

function send(behavior: "steer" | "followUp"): void {
  if (!input.value.trim() && !status?.attachments.length) return;
  post({ type: "send", text: input.value, behavior });
  setDraft("");
  scroller.scrollTop = scroller.scrollHeight;
}

function stop(): void {
  post({ type: "action", command: "piRpc.stop" });
}

window.addEventListener("message", ({ data }: MessageEvent<ToWebview>) => {
  if (data.type === "compose") {
    setDraft([data.text, input.value].filter(Boolean).join("\n\n"));
    if (document.hasFocus()) input.focus();
    return;
  }
  if (!next) setTimeout(() => requestAnimationFrame(draw), restUntil - performance.now());
  next = { ...data, changed: new Map([...(next?.changed ?? []), ...data.changed]) };
});
window.addEventListener("focus", () => {
  if (document.activeElement === document.body) input.focus();
});
input.addEventListener("input", () => host.setState({ draft: input.value }));
input.addEventListener("keydown", (event) => {
  if (event.isComposing) return;
  if (event.key === "Escape" && status?.activity) stop();
  if (event.key !== "Enter" || event.shiftKey) return;
  event.preventDefault();
  send(event.altKey ? "followUp" : "steer");
});
byId("send").addEventListener("click", () => send("steer"));
byId("stop").addEventListener("click", stop);

input.value = host.getState()?.draft ?? "";
if (document.hasFocus()) input.focus();
post({ type: "ready" });
