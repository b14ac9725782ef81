import type { Dialog, DialogAnswer } from "pi-rpc-client";
import { button, element } from "./dom.js";

type Answer = (value?: DialogAnswer["value"]) => void;

/** The question of one of the server's extensions. */
export function dialogCard(dialog: Dialog, answer: Answer): HTMLElement {
  const { kind, title, message } = dialog;
  const card = element("div", "card", element("p", "", element("strong", "", title)));
  card.role = "dialog";
  card.ariaLabel = title;
  if (message && kind !== "editor") card.append(element("p", "", message));
  card.append(...controls(dialog, answer));
  return card;
}

function controls({ kind, title, message, options = [] }: Dialog, answer: Answer): HTMLElement[] {
  const row = (...buttons: HTMLElement[]) => element("div", "row", ...buttons);
  if (kind === "confirm") {
    const yes = button("Yes", "", () => answer(true));
    const no = button("No", "secondary", () => answer(false));
    return [row(yes, no)];
  }
  const cancel = button("Cancel", "secondary", () => answer());
  if (kind === "select") {
    return [row(...options.map((option) => button(option, "", () => answer(option))), cancel)];
  }
  const box = kind === "editor" ? element("textarea", "") : element("input", "");
  const submit = () => answer(box.value);
  box.ariaLabel = title;
  if (kind === "editor") box.value = message ?? "";
  box.onkeydown = ({ key, isComposing }) => {
    if (kind === "input" && key === "Enter" && !isComposing) submit();
  };
  return [box, row(button("OK", "", submit), cancel)];
}
