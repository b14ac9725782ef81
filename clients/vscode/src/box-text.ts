// How handed-back text joins what is in the input box. The extension and the webview both use it.

/** Returns the text without a passage, or `undefined` if the passage is gone or was edited. */
export function without(text: string, passage: string): string | undefined {
  if (!passage) return text;
  const padded = `\n\n${text}\n\n`;
  const rest = padded.replace(`\n\n${passage}\n\n`, "\n\n");
  return rest === padded ? undefined : rest.slice(2, -2);
}

/** Returns `text` ahead of what is in the box, from which an unedited `replaces` is taken out. */
export function composed(box: string, text: string, replaces = ""): string {
  return [text, without(box, replaces) ?? box].filter(Boolean).join("\n\n");
}

/**
 * Returns the box's text after a reload. The extension had `text`, and had last heard `heard` from
 * the page. The page's own copy, `inPage`, can have later keys and can lack handed-back text.
 */
export function afterReload(text: string, heard: string, inPage: string | undefined): string {
  // An empty page may have sent a prompt that never arrived.
  if (!inPage || inPage === heard) return text;
  const handedBack = without(text, heard) ?? "";
  return inPage.includes(handedBack) ? inPage : composed(inPage, handedBack);
}
