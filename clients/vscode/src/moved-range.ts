import type { Attachment, TextRange } from "pi-rpc-client";

type Position = TextRange["start"];

function compare(a: Position, b: Position): number {
  return a.line - b.line || a.character - b.character;
}

/** Returns where a range's text is after an edit, or `undefined` if none of it is left. */
export function movedRange(
  { start, end }: TextRange,
  edit: { range: TextRange; text: string },
): TextRange | undefined {
  const { start: from, end: to } = edit.range;
  const lines = edit.text.split(/\r\n|\r|\n/);
  const newEnd = {
    line: from.line + lines.length - 1,
    character: (lines.length > 1 ? 0 : from.character) + (lines.at(-1)?.length ?? 0),
  };
  const shifted = ({ line, character }: Position) => ({
    line: line + newEnd.line - to.line,
    character: line === to.line ? character + newEnd.character - to.character : character,
  });
  // Text that is typed at either edge stays outside.
  if (compare(end, from) <= 0) return { start, end };
  if (compare(to, start) <= 0) return { start: shifted(start), end: shifted(end) };
  const moved = {
    start: compare(start, from) < 0 ? start : { line: from.line, character: from.character },
    end: compare(to, end) < 0 ? shifted(end) : newEnd,
  };
  return compare(moved.start, moved.end) < 0 ? moved : undefined;
}

/** Returns the text in a range, with LF for every line ending. */
export function textIn(text: string, { start, end }: TextRange): string {
  const lines = text.split(/\r\n|\r|\n/).slice(start.line, end.line + 1);
  const last = end.line - start.line;
  const cut = lines.map((line, at) => (at === last ? line.slice(0, end.character) : line));
  return cut.join("\n").slice(start.character);
}

/** Returns where a passage is now, or `undefined` if it is gone or could be in several places. */
export function foundAgain(text: string, passage: string, was: TextRange): TextRange | undefined {
  if (textIn(text, was).includes(passage)) return was;
  const plain = text.replaceAll(/\r\n?/g, "\n");
  const at = plain.indexOf(passage);
  if (at < 0 || plain.includes(passage, at + 1)) return undefined;
  const position = (offset: number): Position => {
    const lines = plain.slice(0, offset).split("\n");
    return { line: lines.length - 1, character: lines.at(-1)?.length ?? 0 };
  };
  return { start: position(at), end: position(at + passage.length) };
}

/**
 * Returns an attachment with its range where its passage is in the file's `text`, or as the whole
 * file if that cannot be told. One with no passage yet is of the text as it is now.
 */
export function located(attachment: Attachment, text: string | undefined): Attachment {
  const { uri, range: was, passage } = attachment;
  if (!was || text === undefined) return attachment;
  const range = passage ? foundAgain(text, passage, was) : was;
  return range ? { uri, range, passage: textIn(text, range) } : { uri };
}
