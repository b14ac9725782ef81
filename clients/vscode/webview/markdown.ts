import MarkdownIt from "markdown-it";
import { element } from "./dom.js";

// With `html` off, all markup in the text is escaped. An image would tell its host what was read.
const parser = new MarkdownIt({ html: false }).disable("image");

/** The HTML of each top-level block: one element apiece. */
function blocksOf(text: string): string[] {
  const tokens = parser.parse(text, {});
  const blocks = [];
  let start = 0;
  for (const [index, token] of tokens.entries()) {
    if (token.level > 0 || token.nesting > 0) continue;
    blocks.push(parser.renderer.render(tokens.slice(start, index + 1), parser.options, {}));
    start = index + 1;
  }
  return blocks.map((html) => html.trim()).filter(Boolean);
}

/** Markdown that grows. Blocks that are the same stay in place, with any selection in them. */
export class Markdown {
  readonly root = element("div", "markdown");
  #blocks: string[] = [];

  show(text: string): void {
    const blocks = blocksOf(text);
    let same = 0;
    while (same < blocks.length && blocks[same] === this.#blocks[same]) same++;
    for (const old of [...this.root.children].slice(same)) old.remove();
    this.root.insertAdjacentHTML("beforeend", blocks.slice(same).join(""));
    this.#blocks = blocks;
  }
}
