export const CART = `def total(prices, discount=0):
    """The price of a cart, less a discount in percent."""
    subtotal = sum(prices)
    return subtotal - discount


def describe(prices, discount=0):
    return f"{len(prices)} items: {total(prices, discount):.2f}"
`;

export const HOSTILE = [
  "<script>document.title = 'run'</script>",
  "<img src=x onerror=\"document.title = 'run'\">",
  "[a link](javascript:alert(1)) ![a picture](picture.png)",
].join("\n\n");

/** Replies are chosen by the last message, so that they hold for a restarted server too. */
export function on(lastMessageContains: string | string[], reply: object) {
  return { when: { lastMessageContains }, ...reply };
}

export function call(name: string, args: object) {
  return { toolCalls: [{ name, arguments: args }] };
}

export function edit(path: string, oldText: string, newText: string) {
  return call("edit", { path, edits: [{ oldText, newText }] });
}

/** A command that prints a line, and ends when the test makes the named file. */
export function heldCommand(gate: string, then: string) {
  return call("bash", { command: `until [ -e ~/${gate} ]; do sleep 0.1; done; ${then}` });
}

export const WORDS = Array.from({ length: 20_000 }, (_, n) =>
  n % 50 === 49 ? `w${n}\n\n` : `w${n} `,
);

export const REPLIES = [
  on("Why is a 10% discount", {
    thinking: "The total is worked out in cart.py.",
    text: "I will look at how the total is worked out.",
    ...call("read", { path: "cart.py" }),
  }),
  on("def describe", {
    text: "`total` takes the discount off as an **amount**, but it is a percentage:\n\n- a cart of 200 comes to `190`\n- it should come to `180`",
    ...edit("cart.py", "subtotal - discount", "subtotal * (1 - discount / 100)"),
  }),
  on("Edited cart.py", { text: "The discount is a percentage now." }),
  on(["Explain", "lines 1-2", "def total"], { text: "It adds up a cart." }),
  on("Tidy my notes", edit("notes.txt", "unsaved", "tidied")),
  on("Edited notes.txt", { text: "The notes are tidy." }),
  on("Make a file", call("write", { path: "new.txt", content: "unwanted\n" })),
  on("the user refused", { text: "I left it." }),
  on("Take your time", heldCommand("steered", "echo waited")),
  on("Turn left", { text: "I turned left." }),
  on("Show markup", { text: HOSTILE }),
  on("Flood", heldCommand("flood", "yes 123456789 | head -c 10000000; echo last-line")),
  on("last-line", { text: WORDS, delayMs: 0.3 }),
  on("Still there?", { text: "Yes, I remember.", expect: { contains: "10% discount" } }),
  // Last, since a prompt with no finished reply is sent again with the next one.
  on("Never finish", { text: "On and on", gateAfterText: "never", repeat: true }),
];
