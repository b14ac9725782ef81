// Code, diffs and terminal output as the chat shows them.
import hljs from "highlight.js/lib/common";
import stripAnsi from "strip-ansi";
import { element } from "./dom.js";

/** Colouring more than this would hold up the page. */
const MAX_COLOURED = 30_000;
const MAX_REMEMBERED = 64;
const MAX_DIFF_LINES = 2000;
const SIGNS: Partial<Record<string, string>> = { "+": "added", "-": "removed" };

/** A reply is parsed again as it grows, and its earlier blocks need not be coloured again. */
const remembered = new Map<string, string>();

export function isLanguage(name: string): boolean {
  return !!hljs.getLanguage(name);
}

/** Returns escaped markup, or nothing if the code is to stay plain. */
export function coloured(code: string, language: string): string {
  if (code.length > MAX_COLOURED || !isLanguage(language)) return "";
  const key = `${language} ${code}`;
  const markup = remembered.get(key) ?? hljs.highlight(code, { language }).value;
  remembered.delete(key);
  remembered.set(key, markup);
  if (remembered.size > MAX_REMEMBERED) remembered.delete(remembered.keys().next().value ?? "");
  return markup;
}

export function codeSpan(code: string, language: string): HTMLElement {
  const span = element("span", "", code);
  const markup = coloured(code, language);
  if (markup) span.innerHTML = markup;
  return span;
}

export function languageOf(path = ""): string {
  return /[^./\\]*$/.exec(path)?.[0] ?? "";
}

/** Returns the first `most` lines of a patch, drawn, and how many it has. */
export function diffLines(patch: string, most = Infinity) {
  const language = languageOf(/^\+\+\+ (.*?)"?\s*$/m.exec(patch)?.[1]);
  const all = patch.replace(/\n$/, "").split(/\r?\n/);
  const lines = all.slice(
    Math.max(
      0,
      all.findIndex((line) => line.startsWith("@@")),
    ),
  );
  const shown = lines.slice(0, Math.min(most, MAX_DIFF_LINES)).map((line) => {
    if (/^[@\\]/.test(line)) return element("div", "hunk", line);
    const sign = line.charAt(0);
    return element("div", SIGNS[sign] ?? "", sign, codeSpan(visible(line.slice(1)), language));
  });
  const more = lines.length - shown.length;
  if (more && most > MAX_DIFF_LINES) shown.push(element("div", "hunk", `… and ${more} more lines`));
  return { nodes: shown, lines: lines.length };
}

/** Returns output without escape codes, and with only the last state of a line that was redrawn. */
export function plain(output: string): string {
  /* eslint-disable no-control-regex */
  return stripAnsi(output.replace(/\x1b(\[[\d;?]*)?$/, "")) // The rest of that code is yet to come.
    .split("\n")
    .map((line) => line.split("\r").findLast(Boolean) ?? "")
    .join("\n")
    .replace(/[\0-\x08\x0b-\x1f\x7f]/g, "");
  /* eslint-enable no-control-regex */
}

/** Spells out the characters that would hide or reorder what the user is asked to allow. */
export function visible(text: string): string {
  const spelt = (found: string) => `\\u{${found.codePointAt(0)?.toString(16) ?? ""}}`;
  return text.replace(/(?![\n\t])[\p{Cc}\p{Bidi_Control}]/gu, spelt);
}
