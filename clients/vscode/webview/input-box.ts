import { composed } from "../src/box-text.js";
import type { Status } from "../src/messages.js";
import { button, byId, onPress, section } from "./dom.js";
import { post, run } from "./host.js";
import { Suggestions } from "./suggestions.js";
import { keepInTab } from "./tab-draft.js";

const IMAGE_TYPES = ["image/png", "image/jpeg", "image/gif", "image/webp"];
const MAX_IMAGE_MB = 20;

/** The box in which the user types, with its attachments and buttons. */
export class InputBox {
  readonly #input = byId("input") as HTMLTextAreaElement;
  readonly suggestions = new Suggestions(this.#input, byId("completions"), () => this.#changed());
  readonly #drawChips = section(byId("chips"), (labels: string[]) => labels.map(chip));
  #status: Status | undefined;

  constructor(private readonly onSend: () => void) {
    const input = this.#input;
    input.addEventListener("input", () => this.#changed());
    input.addEventListener("keydown", (event) => this.#press(event));
    input.addEventListener("paste", (event) => {
      // A spreadsheet offers a picture of its cells beside their text.
      if (!event.clipboardData?.getData("text/plain")) attachImages(event, event.clipboardData);
    });
    input.addEventListener("drop", (event) => attachImages(event, event.dataTransfer));
    onPress(byId("send"), () => this.#send("steer"));
    onPress(byId("later"), () => this.#send("followUp"));
    onPress(byId("stop"), () => run("piRpc.stop"));
    onPress(byId("attach"), () => post({ type: "pickFiles" }));
  }

  get text(): string {
    return this.#input.value;
  }

  get isEmpty(): boolean {
    return !this.#input.value.trim();
  }

  focus(): void {
    this.#input.focus();
  }

  show(status: Status): void {
    const { activity, attachments, question, dialog } = status;
    this.#drawChips(attachments);
    if (activity !== this.#status?.activity || !this.#status) {
      byId("activity").textContent = activity ? `${activity}…` : "";
      byId("stop").hidden = byId("later").hidden = !activity;
      byId("send").textContent = activity ? "Steer" : "Send";
      const busy = (question ?? dialog) ? "Shift+Tab goes to the question" : "Steer the agent";
      this.#input.placeholder = activity ? busy : "Ask the agent. @ attaches a file";
    }
    this.#status = status;
  }

  /** Puts text ahead of what is there. Someone who is typing keeps their place. */
  compose(text: string, replaces?: string): void {
    const input = this.#input;
    const wanted = composed(input.value, text, replaces);
    if (wanted === input.value) return;
    const moved = (place: number) => Math.max(0, place + wanted.length - input.value.length);
    const [start, end] = [moved(input.selectionStart), moved(input.selectionEnd)];
    input.value = wanted;
    input.setSelectionRange(start, end);
    this.#changed();
  }

  /** Empties the box, and returns its text. */
  take(): string {
    const text = this.#input.value;
    this.#input.value = "";
    this.suggestions.close();
    this.#changed();
    return text;
  }

  #changed(): void {
    document.body.classList.toggle("has-text", !this.isEmpty);
    keepInTab(this.text);
    post({ type: "draft", text: this.text });
  }

  #send(behavior: "steer" | "followUp"): void {
    if (this.isEmpty && !this.#status?.attachments.length) return;
    post({ type: "send", text: this.take(), behavior });
    this.focus();
    this.onSend();
  }

  /** A key that is held has just answered a question, and must not also send or stop. */
  #press(event: KeyboardEvent): void {
    const { key, shiftKey, altKey, repeat } = event;
    if (event.isComposing) return;
    if (this.suggestions.press(event)) {
      event.preventDefault();
    } else if (key === "Escape") {
      if (this.#status?.activity && !repeat) run("piRpc.stop");
    } else if (key === "Enter" && !shiftKey) {
      event.preventDefault();
      if (!repeat) this.#send(altKey ? "followUp" : "steer");
    } else if (key === "Tab" && shiftKey) {
      const first = document.querySelector<HTMLElement>(
        "#question .row button, #dialog :is(input, textarea, button)",
      );
      if (first) event.preventDefault();
      first?.focus();
    }
  }
}

function chip(label: string, index: number): HTMLElement {
  const detach = () => post({ type: "detach", index });
  return button(`${label} ×`, "chip", detach, "Remove this attachment");
}

function attachImages(event: Event, data: DataTransfer | null): void {
  for (const file of data?.files ?? []) {
    event.preventDefault();
    const { name, type: mimeType, size } = file;
    const complain = (why: string) => post({ type: "complain", text: `${name} ${why}` });
    if (!IMAGE_TYPES.includes(mimeType)) {
      complain("is not a PNG, JPEG, GIF or WebP image. Attach other files with @.");
    } else if (size > MAX_IMAGE_MB * 2 ** 20) {
      complain(`is larger than ${MAX_IMAGE_MB} MB.`);
    } else {
      const reader = new FileReader();
      reader.onerror = () => complain("cannot be read.");
      reader.onload = () => {
        const url = reader.result as string;
        post({
          type: "attachImage",
          name,
          image: { mimeType, data: url.slice(url.indexOf(",") + 1) },
        });
      };
      reader.readAsDataURL(file);
    }
  }
}
