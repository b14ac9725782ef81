/** An element. Strings among its children are text, never markup. */
export function element<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  className: string,
  ...children: (Node | string)[]
): HTMLElementTagNameMap[Tag] {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

export function byId(id: string): HTMLElement {
  return document.getElementById(id) as HTMLElement;
}

/** The second half of a double click does nothing, since by then another button may be there. */
export function onPress(target: HTMLElement, act: () => void): void {
  target.addEventListener("click", (event) => {
    event.preventDefault(); // In a summary, a click would also fold.
    if (event.detail < 2 && target.ariaDisabled !== "true") act();
  });
  target.addEventListener("keydown", (event) => {
    if (event.repeat && event.key === "Enter") event.preventDefault();
  });
}

export function button(title: string, className: string, act: () => void, hint = ""): HTMLElement {
  const made = element("button", className, title);
  if (hint) made.title = hint;
  onPress(made, act);
  return made;
}

export function row(...children: (Node | string)[]): HTMLElement {
  return element("div", "row", ...children);
}

export function fold(className: string, title: Node | string, ...body: Node[]): HTMLDetailsElement {
  return element("details", className, element("summary", "", title), ...body);
}

/**
 * Returns a function that fills `place` from a value, and does nothing while the value is the same.
 * Buttons that were replaced on every frame could not be clicked. Folds and the focus are kept.
 */
export function section<Value>(place: HTMLElement, render: (value: Value) => Node[]) {
  let drawn: string | undefined;
  return (value: Value): void => {
    const wanted = JSON.stringify([value]);
    if (wanted === drawn) return;
    drawn = wanted;
    const focused = place.contains(document.activeElement) ? document.activeElement : null;
    const wereOpen = [...place.querySelectorAll("details")].map(({ open }) => open);
    place.replaceChildren(...render(value));
    place
      .querySelectorAll("details")
      .forEach((each, at) => (each.open = wereOpen[at] ?? each.open));
    if (!focused || !document.hasFocus()) return;
    // Never a button, which might now do something else.
    const summary = focused.tagName === "SUMMARY" ? place.querySelector("summary") : null;
    (summary ?? byId("input")).focus();
  };
}
