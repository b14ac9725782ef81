// Links to files. They have no `href`, so that only the page's own handler follows them.
import { isLanguage, languageOf } from "./code.js";
import { element } from "./dom.js";

const LINE = String.raw`(?::|#L)(\d+)(?:[-:]L?\d+)?`;
const PATH = String.raw`[\p{L}\d_.~@/-]{1,300}\.[a-zA-Z]\w{0,9}`;
const PLACE_IN_TEXT = new RegExp(String.raw`(?<![\p{L}\d_.~@/:-])(${PATH})${LINE}`, "gu");
const ONLY_A_PATH = new RegExp(`^${PATH}$`, "u");
const TARGET = new RegExp(`^(.*?)(?:${LINE}|#.*)?$`, "s");
/** The endings of files whose language has no colours. */
const OTHER_ENDINGS = new Set(["cfg", "conf", "csv", "el", "lock", "rst", "svelte", "vue"]);

export function isWebAddress(url: string): boolean {
  return /^(https?:\/\/|mailto:)/i.test(url);
}

/** Tells `cart.py` from `example.com` and `os.path`. */
function isFile(path: string): boolean {
  const ending = languageOf(path);
  return path.includes("/") || isLanguage(ending) || OTHER_ENDINGS.has(ending);
}

export function fileLink(
  path: string,
  line: number | string | undefined,
  ...label: (Node | string)[]
) {
  const link = element("a", "file", ...label);
  link.role = "link";
  link.tabIndex = 0;
  link.title = line ? `${path}:${line}` : path;
  link.dataset.path = path;
  if (line) link.dataset.line = String(line);
  return link;
}

/** Returns text in which each `path:line` is a link. */
export function withPlaces(text: string): (Node | string)[] {
  if (!/(:|#L)\d/.test(text)) return [text];
  const parts: (Node | string)[] = [];
  let from = 0;
  for (const { 0: place, 1: path = "", 2: line, index } of text.matchAll(PLACE_IN_TEXT)) {
    if (!isFile(path)) continue;
    parts.push(text.slice(from, index), fileLink(path, line, place));
    from = index + place.length;
  }
  return [...parts, text.slice(from)];
}

/** Makes links to files of Markdown's own links, of code that is a path, and of `path:line`. */
export function linkFiles(root: DocumentFragment): void {
  for (const link of root.querySelectorAll("a")) {
    const href = link.getAttribute("href") ?? "";
    if (isWebAddress(href)) continue;
    const [, path, line] = TARGET.exec(href.replace(/^file:(\/\/)?/i, "")) ?? [];
    link.replaceWith(
      ...(path ? [fileLink(decoded(path), line, ...link.childNodes)] : link.childNodes),
    );
  }
  const texts: Text[] = [];
  const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
  while (walker.nextNode()) texts.push(walker.currentNode as Text);
  for (const node of texts) {
    const { data, parentElement: parent } = node;
    const isPath = parent?.tagName === "CODE" && ONLY_A_PATH.test(data) && isFile(data);
    const parts = isPath ? [fileLink(data, undefined, data)] : withPlaces(data);
    if ((isPath || parts.length > 1) && !parent?.closest("a, pre")) node.replaceWith(...parts);
  }
}

function decoded(path: string): string {
  try {
    return decodeURIComponent(path);
  } catch {
    return path;
  }
}
