import MarkdownIt from "markdown-it";
import { coloured } from "./code.js";
import { element } from "./dom.js";
import { isWebAddress, linkFiles } from "./links.js";

// With `html` off, all markup in the text is escaped. An image would tell its host what was read.
const parser = new MarkdownIt({ html: false, linkify: true, highlight: coloured }).disable("image");
parser.linkify.set({ fuzzyLink: false, fuzzyEmail: false }); // Or `setup.py` would be a web site.
// Any other scheme could run something. `cart.py:12` only looks as if it had one.
parser.validateLink = (url) => isWebAddress(url) || /^file:|^[^:]*(:\d+([-:]\d+)?)?$/i.test(url);
// The content security policy forbids the `style` attribute with which cells are aligned.
parser.core.ruler.push("alignment", ({ tokens }) => {
  for (const token of tokens) {
    const side = /^text-align:(\w+)$/.exec(String(token.attrGet("style")))?.[1];
    if (side) token.attrs = [["class", side]];
  }
});

/** Markdown that grows. What is the same stays in place, with its layout and any selection. */
export class Markdown {
  readonly root = element("div", "markdown");

  show(text: string): void {
    const template = document.createElement("template");
    template.innerHTML = parser.render(text);
    linkFiles(template.content);
    for (const block of template.content.querySelectorAll("pre")) {
      const frame = element("div", "code");
      block.replaceWith(frame);
      frame.append(block, copyButton("Copy the code"));
    }
    update(this.root, template.content);
  }
}

/** Its caption is in the style sheet, so that a selection leaves it out. */
export function copyButton(label: string): HTMLElement {
  const made = element("button", "copy");
  made.ariaLabel = made.title = label;
  return made;
}

/** Makes the children of `shown` like those of `wanted`, from which it takes nodes. */
function update(shown: Node, wanted: Node): void {
  const olds = [...shown.childNodes];
  const news = [...wanted.childNodes];
  for (const old of olds.splice(news.length)) old.remove();
  for (const [index, fresh] of news.entries()) {
    const old = olds[index];
    if (!old) shown.appendChild(fresh);
    else if (!old.isEqualNode(fresh)) change(old, fresh);
  }
}

function change(old: ChildNode, fresh: ChildNode): void {
  if (old instanceof Text && fresh instanceof Text) {
    // A code block ends in a line end, which each piece goes before.
    const kept = old.data.trimEnd();
    const from = fresh.data.startsWith(kept) ? kept.length : 0;
    old.replaceData(from, old.length, fresh.data.slice(from));
  } else if (old.cloneNode().isEqualNode(fresh.cloneNode())) {
    update(old, fresh);
  } else {
    old.replaceWith(fresh);
  }
}
