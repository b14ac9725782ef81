import type { Item } from "pi-rpc-client/view";
import { withChanges } from "../src/item-changes.js";
import type { Status, ToWebview } from "../src/messages.js";
import { setClock, tick } from "./clock.js";
import { button, byId, section } from "./dom.js";
import { post, run } from "./host.js";
import { InputBox } from "./input-box.js";
import { panels } from "./panels.js";
import { approvalCard, dialogCard } from "./questions.js";
import { keepInTab, leftInTab } from "./tab-draft.js";
import { replySources, Transcript } from "./transcript.js";

/** A draw is followed by a rest this many times as long, so a huge reply cannot hold up typing. */
const REST = 4;
const COPIED_MS = 1500;

const scroller = byId("scroller");
const transcript = new Transcript(byId("transcript"));
const box = new InputBox(() => (scroller.scrollTop = scroller.scrollHeight));

let items: readonly Item[] = [];
/** Set while a draw is due. Of messages that come faster than frames, only the last is drawn. */
let next: Status | undefined;
let restUntil = 0;
/** The first item, while earlier ones are on their way. They must not push it away. */
let firstBefore: Item | undefined;

const drawPanels = panels(byId("panels"));
const drawQuestion = section(byId("question"), (question: Status["question"]) =>
  question ? [approvalCard(question, box)] : [],
);
const drawDialog = section(byId("dialog"), (dialog: Status["dialog"]) => {
  if (!dialog) return [];
  const card = dialogCard(dialog, box);
  // Not from someone who is in the middle of typing.
  if (document.hasFocus() && box.isEmpty) {
    queueMicrotask(() => card.querySelector<HTMLElement>("input, textarea")?.focus());
  }
  return [card];
});
const drawSettings = section(byId("settings"), (settings: Status["settings"]) =>
  settings.map(({ title, hint, command }) => button(title, "quiet", () => run(command), hint)),
);
const drawEarlier = section(byId("earlier"), (earlier: boolean) => {
  const load = () => {
    firstBefore = items[0];
    post({ type: "loadEarlier" });
  };
  return earlier ? [button("Show earlier messages", "link", load)] : [];
});

function draw(): void {
  if (!next) return;
  const status = next;
  next = undefined;
  const start = performance.now();
  const fromEnd = scroller.scrollHeight - scroller.scrollTop;
  const atEnd = fromEnd - scroller.clientHeight < 40;
  transcript.show(items);
  transcript.waitOn(status.question?.callId);
  drawEarlier(status.earlier);
  drawPanels(status);
  drawQuestion(status.question);
  drawDialog(status.dialog);
  drawSettings(status.settings);
  box.show(status);
  const height = scroller.scrollHeight; // Reading it lays the page out, which is most of the cost.
  if (firstBefore && firstBefore !== items[0]) {
    firstBefore = undefined;
    scroller.scrollTop = height - fromEnd;
  } else if (atEnd) {
    scroller.scrollTop = height;
  }
  const end = performance.now();
  restUntil = end + REST * (end - start);
}

/** Links and copy buttons are drawn from Markdown, and have no listeners of their own. */
function activate(event: Event): void {
  const target = (event.target as Element).closest<HTMLElement>("a.file, button.copy");
  if (!target) return;
  event.preventDefault();
  const { path, line } = target.dataset;
  if (path) {
    post({ type: "open", path, line: Number(line) || undefined });
    return;
  }
  const code = target.previousElementSibling?.textContent.replace(/\n$/, "");
  post({ type: "copy", text: replySources.get(target) ?? code ?? "" });
  target.classList.add("copied");
  setTimeout(() => target.classList.remove("copied"), COPIED_MS);
}

window.addEventListener("message", ({ data }: MessageEvent<ToWebview>) => {
  if (data.type === "compose") {
    box.compose(data.text, data.replaces);
    return;
  }
  if (data.type === "draftId") {
    keepInTab(box.text, data.id);
    return;
  }
  if (data.type === "completions") {
    box.suggestions.show(data.query, data.items);
    return;
  }
  setClock(data.now);
  if (!next) setTimeout(() => requestAnimationFrame(draw), restUntil - performance.now());
  items = withChanges(items, data.changes);
  next = data.status;
});
window.addEventListener("focus", () => {
  if (document.activeElement === document.body) box.focus();
});
document.addEventListener("click", activate);
document.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && event.target instanceof HTMLAnchorElement) activate(event);
});
setInterval(tick, 1000);

if (document.hasFocus()) box.focus();
post({ type: "ready", left: leftInTab() });
