// The cards that wait for the user: an approval, and a question of the model's or an extension's.
import type { Approval, Dialog, DialogAnswer } from "pi-rpc-client";
import type { Question, Status } from "../src/messages.js";
import { codeSpan, diffLines, visible } from "./code.js";
import { button, element, row } from "./dom.js";
import { post, run } from "./host.js";
import type { InputBox } from "./input-box.js";

/** A new card takes no answer for this long, since a press that soon was meant for something else. */
const GUARD_MS = 500;

interface Card {
  title: string;
  asker: string | undefined;
  /** It scrolls, so that the controls stay in sight. */
  body: Node[];
  controls: HTMLElement[];
  onEscape: () => void;
}

function card({ title, asker, body, controls, onEscape }: Card, box: InputBox): HTMLElement {
  const from = asker ? [element("p", "asker", `${asker} asks:`)] : [];
  const heading = element("p", "", element("strong", "", title));
  const scrolling = element("div", "scrolling", ...from, heading, ...body);
  const made = element("div", "card", scrolling, ...controls);
  const buttons = controls.flatMap((control) => [...control.querySelectorAll("button")]);
  let guarded = true;
  for (const each of buttons) each.ariaDisabled = "true";
  setTimeout(() => {
    guarded = false;
    for (const each of buttons) each.ariaDisabled = null;
  }, GUARD_MS);
  made.addEventListener("keydown", ({ key, repeat, isComposing }) => {
    if (key === "Escape" && !repeat && !isComposing && !guarded) onEscape();
  });
  made.addEventListener("keydown", ({ key, ctrlKey, metaKey, target }) => {
    // Whoever types on after a Shift+Tab would lose their words, and agree with the first space.
    const isTyping = key === " " ? !box.isEmpty : key.length === 1 || key === "Backspace";
    if (target instanceof HTMLButtonElement && isTyping && !ctrlKey && !metaKey) box.focus();
  });
  return made;
}

export function approvalCard(question: Question, box: InputBox) {
  const { id, title, detail, patch, always, rules, caution, asker } = question;
  const answer = (decision: Approval["decision"], reason?: string) =>
    post({ type: "answer", id, decision, reason });
  const choice = (label: string, decision: Approval["decision"], hint?: string) =>
    button(label, decision === "allow" ? "" : "secondary", () => answer(decision), hint);

  const body: Node[] = [];
  if (caution) body.push(element("p", "caution", caution));
  if (detail === undefined) {
    body.push(button("Show the diff", "link", () => run("piRpc.showProposal")));
    if (patch) body.push(element("pre", "diff", ...diffLines(patch).nodes));
  } else {
    const language = title.startsWith("Run this command") ? "bash" : "json";
    body.push(element("pre", "", codeSpan(visible(detail), language)));
  }

  const terms = element("div", "terms");
  const buttons = row(choice("Allow", "allow"));
  if (always) {
    terms.append(element("p", "", `Always covers ${visible(always)}.`));
    buttons.append(choice("Always", "allowAlways", "Allow it for the rest of this session"));
  }
  if (rules?.length) {
    const listed = rules.flatMap((rule) => [" ", element("code", "", visible(rule))]);
    terms.append(element("p", "", "The rule to save for this project:", ...listed));
    buttons.append(choice("Save rule", "allowAndSave", "Allow it in later sessions too"));
  }
  const explain = () => answer("deny", box.take());
  buttons.append(
    choice("Deny", "deny", "Deny (Escape)"),
    button("Deny with my text", "secondary with-text", explain, "Say what to do instead"),
  );

  const onEscape = () => answer("deny");
  const made = card(
    {
      title: `${visible(title)}?`,
      asker,
      body,
      controls: [terms, buttons],
      onEscape,
    },
    box,
  );
  made.classList.add("question");
  made.role = "alert";
  return made;
}

export function dialogCard(dialog: NonNullable<Status["dialog"]>, box: InputBox): HTMLElement {
  const { questionId: id, kind, title, message, asker } = dialog;
  const answer = (value?: DialogAnswer["value"]) => post({ type: "reply", id, value });
  const body = message && kind !== "editor" ? [element("p", "", message)] : [];
  const made = card(
    { title, asker, body, controls: controls(dialog, answer), onEscape: answer },
    box,
  );
  made.role = "dialog";
  made.ariaLabel = title;
  return made;
}

function controls(
  { questionId: id, kind, title, message, options = [] }: Dialog,
  answer: (value?: DialogAnswer["value"]) => void,
): HTMLElement[] {
  if (kind === "confirm") {
    const yes = button("Yes", "", () => answer(true));
    return [
      row(
        yes,
        button("No", "secondary", () => answer(false)),
      ),
    ];
  }
  const cancel = button("Cancel", "secondary", () => answer());
  if (kind === "select") {
    const choices = options.map((option) => button(option, "secondary", () => answer(option)));
    const list = element("div", "choices", ...choices);
    list.addEventListener("keydown", (event) => {
      const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
      if (!step) return;
      event.preventDefault();
      choices.at((choices.indexOf(event.target as HTMLElement) + step) % choices.length)?.focus();
    });
    return [list, row(cancel)];
  }
  const box = kind === "editor" ? element("textarea", "") : element("input", "");
  const submit = () => answer(box.value);
  box.ariaLabel = title;
  if (box instanceof HTMLTextAreaElement) box.defaultValue = message ?? "";
  const ok = button("OK", "", submit);
  box.oninput = () => post({ type: "replyDraft", id, text: box.value });
  box.onkeydown = ({ key, isComposing, repeat }) => {
    // The box takes the focus as it appears, and so can catch an Enter meant for something else.
    const isStray = repeat || (!box.value && ok.ariaDisabled === "true");
    if (kind === "input" && key === "Enter" && !isComposing && !isStray) submit();
  };
  return [box, row(ok, cancel)];
}
