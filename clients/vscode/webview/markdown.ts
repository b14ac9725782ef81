import MarkdownIt from "markdown-it";
import { element } from "./dom.js";

// With `html` off, all markup in the text is escaped. An image would tell its host what was read.
const parser = new MarkdownIt({ html: false }).disable("image");

/** Markdown that grows. What is the same stays in place, with its layout and any selection. */
export class Markdown {
  readonly root = element("div", "markdown");

  show(text: string): void {
    const template = document.createElement("template");
    template.innerHTML = parser.render(text);
    update(this.root, template.content);
  }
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
