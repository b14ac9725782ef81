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

export function button(title: string, className: string, onClick: () => void): HTMLElement {
  const made = element("button", className, title);
  made.addEventListener("click", onClick);
  return made;
}
