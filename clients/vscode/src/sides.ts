import { applyPatch, parsePatch, reversePatch, type StructuredPatch } from "diff";

export interface Sides {
  before: string;
  after: string;
  /** Whether `after` is the file's present text. Otherwise both sides have only the hunks. */
  whole: boolean;
}

/** Returns the two texts that a patch lies between, given what its file holds now. */
export function sidesOf(patch: string, now: string): Sides {
  const [parsed] = parsePatch(patch);
  if (!parsed) return { before: now, after: now, whole: true };
  const before = applyPatch(now, reversePatch(parsed));
  // A patch with no lines to find, as that of a deleted file, would fit any text.
  const fits = before !== false && (!now || parsed.hunks.some((hunk) => hunk.newLines));
  if (fits) return { before, after: now, whole: true };
  return { before: excerpts(parsed, "-"), after: excerpts(parsed, "+"), whole: false };
}

function excerpts({ hunks }: StructuredPatch, side: "+" | "-"): string {
  const texts = hunks.map(({ lines }) =>
    lines.flatMap((line) => (line[0] === side || line[0] === " " ? `${line.slice(1)}\n` : [])),
  );
  return texts.map((lines) => lines.join("")).join("⋯\n");
}
