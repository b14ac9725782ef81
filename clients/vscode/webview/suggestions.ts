import type { Completion } from "../src/messages.js";
import { element } from "./dom.js";
import { post } from "./host.js";

/** The list that completes `@file` anywhere, and `/command` at the start. */
export class Suggestions {
  /** The word before the caret, while it is one to complete. */
  #query: string | undefined;
  #items: Completion[] = [];
  #selected = 0;
  /** The list is still that of an earlier query. */
  #behind = false;
  /** The user has chosen ahead of the list, and means its best match. */
  #chooseFirst = false;

  constructor(
    private readonly input: HTMLTextAreaElement,
    private readonly list: HTMLElement,
    private readonly onEdit: () => void,
  ) {
    input.addEventListener("input", () => this.#ask());
    input.addEventListener("blur", () => this.close());
    input.addEventListener("selectionchange", () => {
      if (this.#word() !== this.#query) this.close();
    });
    list.addEventListener("mousedown", (event) => event.preventDefault()); // It keeps the focus.
  }

  show(query: string, items: Completion[]): void {
    if (query !== this.#query) return;
    this.#items = items;
    this.#behind = false;
    this.#select(0);
    if (this.#chooseFirst) this.#choose(0);
  }

  close(): void {
    this.#query = undefined;
    this.#items = [];
    this.#behind = this.#chooseFirst = false;
    this.#select(0);
  }

  /** Returns whether the key was for the list. */
  press({ key, shiftKey, altKey }: KeyboardEvent): boolean {
    const count = this.#items.length;
    if (shiftKey || altKey || !(count || (this.#behind && this.#query?.startsWith("@"))))
      return false;
    if (key === "Escape") this.close();
    else if (key === "ArrowDown" && count) this.#select((this.#selected + 1) % count);
    else if (key === "ArrowUp" && count) this.#select((this.#selected + count - 1) % count);
    else if (key !== "Enter" && key !== "Tab") return false;
    // A command that is typed in full is sent.
    else if (key === "Enter" && this.#isWholeCommand()) return false;
    else if (this.#behind) this.#chooseFirst = true;
    else this.#choose(this.#selected);
    return true;
  }

  #isWholeCommand(): boolean {
    return !!this.#query?.startsWith("/") && this.#items.some(({ text }) => text === this.#query);
  }

  #word(): string | undefined {
    const before = this.input.value.slice(0, this.input.selectionStart);
    return /(?<=^|[\s(])@\S*$|^\/[^\s/]*$/.exec(before)?.[0];
  }

  #ask(): void {
    const query = this.#word();
    if (!query) {
      this.close();
      return;
    }
    this.#query = query;
    this.#behind = true;
    this.#chooseFirst = false;
    post({ type: "complete", query });
  }

  #choose(index: number): void {
    const [query, item] = [this.#query, this.#items[index]];
    this.close();
    if (!query || !item) return;
    const caret = this.input.selectionStart;
    this.input.setRangeText(`${item.text} `, caret - query.length, caret, "end");
    if (query.startsWith("@")) post({ type: "attachFile", path: item.text.slice(1) });
    this.onEdit();
  }

  #select(selected: number): void {
    this.#selected = selected;
    const options = this.#items.map(({ text, description }, index) => {
      // A file's name comes first, since a long path is cut at its end.
      const [, folder, name = text] = /^@(.*\/)?(.+)$/s.exec(text) ?? [];
      const option = element("li", "", name, " ", element("span", "", description ?? folder ?? ""));
      option.id = `suggestion-${index}`;
      option.role = "option";
      option.ariaSelected = String(index === selected);
      option.addEventListener("click", () => this.#choose(index));
      return option;
    });
    this.list.replaceChildren(...options);
    this.list.hidden = !options.length;
    this.input.setAttribute("aria-activedescendant", options[selected]?.id ?? "");
    options[selected]?.scrollIntoView({ block: "nearest" });
  }
}
