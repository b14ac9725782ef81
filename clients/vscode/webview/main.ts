import type { Item } from "pi-rpc-client/view";
import type { Status, ToWebview } from "../src/messages.js";
import { setClock, tick } from "./clock.js";
import { button, byId, section } from "./dom.js";
import { post, run } from "./host.js";
import { InputBox } from "./input-box.js";
import { panels } from "./panels.js";
import { approvalCard, dialogCard } from "./questions.js";
import { replySources, Transcript } from "./transcript.js";

/** A draw is followed by a rest this many times as long, so a huge reply cannot hold up typing. */
const REST = 4;
const COPIED_MS = 1500;

const scroller = byId("scroller");
const transcript = new Transcript(byId("transcript"));
const box = new InputBox(() => (scroller.scrollTop = scroller.scrollHeight));

/** Messages that come faster than frames are merged, so the page never falls behind. */
let next: { length: number; changed: Map<number, Item>; status: Status } | undefined;
let restUntil = 0;
/** Earlier messages were asked for, and must not push away what the user is reading. */
let loadingEarlier = false;

const drawPanels = panels(byId("panels"));
const drawQuestion = section(byId("question"), ({ question, asker }: Partial<Status>) =>
  question ? [approvalCard(question, asker, box)] : [],
);
const drawDialog = section(byId("dialog"), ({ dialog, asker }: Partial<Status>) => {
  if (!dialog) return [];
  const card = dialogCard(dialog, asker);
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
    loadingEarlier = true;
    post({ type: "loadEarlier" });
  };
  return earlier ? [button("Show earlier messages", "link", load)] : [];
});

function draw(): void {
  if (!next) return;
  const { length, changed, status } = next;
  const { question, dialog, asker } = status;
  next = undefined;
  const start = performance.now();
  const fromEnd = scroller.scrollHeight - scroller.scrollTop;
  const atEnd = fromEnd - scroller.clientHeight < 40;
  transcript.draw(length, changed);
  transcript.waitOn(question?.callId);
  drawEarlier(status.earlier);
  drawPanels(status);
  drawQuestion({ question, asker });
  drawDialog({ dialog, asker });
  drawSettings(status.settings);
  box.show(status);
  const height = scroller.scrollHeight; // Reading it lays the page out, which is most of the cost.
  if (loadingEarlier && changed.has(0)) {
    loadingEarlier = false;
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
  if (path) return post({ type: "open", path, line: Number(line) || undefined });
  const code = target.previousElementSibling?.textContent.replace(/\n$/, "");
  post({ type: "copy", text: replySources.get(target) ?? code ?? "" });
  target.classList.add("copied");
  setTimeout(() => target.classList.remove("copied"), COPIED_MS);
}

window.addEventListener("message", ({ data }: MessageEvent<ToWebview>) => {
  if (data.type === "compose") return box.compose(data.text, data.replaces);
  if (data.type === "completions") return box.suggestions.show(data.query, data.items);
  setClock(data.now);
  if (!next) setTimeout(() => requestAnimationFrame(draw), restUntil - performance.now());
  next = { ...data, changed: new Map([...(next?.changed ?? []), ...data.changed]) };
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
post({ type: "ready" });
