import type { Item, ToolItem } from "pi-rpc-client/view";
import { itemsOf } from "../src/item-changes.js";
import { duration, now, timeSince } from "./clock.js";
import { codeSpan, diffLines, languageOf, plain } from "./code.js";
import { button, element, section } from "./dom.js";
import { post } from "./host.js";
import { fileLink, withPlaces } from "./links.js";

const MARKS = { pending: "○", running: "●", done: "✓", failed: "✗", denied: "⊘", interrupted: "■" };
/** Output with more lines than this opens on its end, until the user asks for it all. */
const SHORT_LINES = 12;

/** The list in which a child's work is drawn. */
interface List {
  readonly root: HTMLElement;
  show(items: readonly Item[]): void;
  waitOn(callId: string | undefined): void;
}

/** A tool call. Its body is drawn only while it is unfolded. */
export class CallRow {
  readonly #head = element("summary", "");
  readonly #body = element("div", "body");
  readonly #output = element("pre", "");
  readonly #more = button("", "link more", () => this.#toggleWhole());
  readonly root = element("details", "", this.#head, this.#body);
  readonly #drawTitle;
  readonly #drawControls;
  #tool: ToolItem;
  #child: List | undefined;
  #hadPatch = false;
  #whole = false;
  #waiting = false;
  #approvedAt = 0;

  /** A child's calls have no buttons: the user stops the child. */
  constructor(
    tool: ToolItem,
    private readonly newList: () => List,
    private readonly isChilds: boolean,
  ) {
    this.#tool = tool;
    const [title, controls] = [element("span", "title"), element("span", "controls")];
    this.#head.append(title, controls);
    this.#drawTitle = section(title, titleOf);
    this.#drawControls = section(controls, controlsOf);
    this.root.addEventListener("toggle", () => this.#fill());
  }

  show(tool: ToolItem): void {
    // What a call changed is worth seeing without a click.
    if (tool.patch && !this.#hadPatch && !this.isChilds) this.root.open = true;
    this.#hadPatch = !!tool.patch;
    this.#tool = tool;
    this.#drawHead();
    if (this.root.open) this.#fill();
  }

  /** A call's time starts again when the user has allowed it. */
  waitOn(callId: string | undefined): void {
    this.#child?.waitOn(callId);
    const waiting = callId === this.#tool.id;
    if (waiting === this.#waiting) return;
    this.#waiting = waiting;
    this.#approvedAt = now();
    this.#drawHead();
  }

  #drawHead(): void {
    const { id, name, title, status, startedAt, durationMs, path, line, child } = this.#tool;
    const running = status === "running" && !this.#waiting;
    const step = running ? child?.items.findLast((item) => item.kind === "tool")?.title : undefined;
    this.root.className = `tool ${status}`;
    this.#head.title = `${title} (${status})`;
    this.#drawTitle({ title, status, step });
    this.#drawControls({
      id,
      path,
      line,
      durationMs,
      note: this.#waiting ? "waiting" : ["denied", "interrupted"].includes(status) ? status : "",
      since: running && startedAt ? Math.max(startedAt, this.#approvedAt) : undefined,
      canStop: running && !this.isChilds && (name === "bash" || !!child),
      canBackground: running && !this.isChilds && name === "bash" && !this.#tool.args.job,
    });
  }

  #toggleWhole(): void {
    this.#whole = !this.#whole;
    this.#fill();
  }

  /** A child's task, and then its work. The result adds to that only if something went wrong. */
  #fillChild(task: string): void {
    const { child, status, output } = this.#tool;
    if (!this.#child) {
      this.#child = this.newList();
      this.#body.classList.add("child");
      this.#body.replaceChildren(element("div", "task", task), this.#child.root);
    }
    const work = itemsOf(child).filter(({ kind }) => kind !== "user");
    const showsResult = status !== "running" && !(child && status === "done");
    this.#child.show(showsResult ? [...work, { kind: "text", text: output }] : work);
  }

  #fill(): void {
    const { name, args } = this.#tool;
    if (!this.root.open) {
      this.#output.replaceChildren();
      return;
    }
    if (name === "agent" && typeof args.task === "string") {
      this.#fillChild(args.task);
      return;
    }
    const { nodes, lines } = bodyOf(this.#tool, this.#whole);
    this.#output.replaceChildren(...nodes);
    this.#more.hidden = lines <= SHORT_LINES;
    this.#more.textContent = this.#whole ? "Show less" : `Show all ${lines} lines`;
    if (!this.#output.parentNode) this.#body.replaceChildren(this.#output, this.#more);
  }
}

function titleOf(head: Pick<ToolItem, "title" | "status"> & { step: string | undefined }): Node[] {
  const mark = element("span", "mark", MARKS[head.status]);
  mark.role = "img";
  mark.ariaLabel = head.status;
  const step = head.step ? [element("span", "step", ` · ${head.step}`)] : [];
  return [mark, element("span", "", head.title), ...step];
}

interface Controls extends Pick<ToolItem, "id" | "path" | "line" | "durationMs"> {
  note: string;
  since: number | undefined;
  canStop: boolean;
  canBackground: boolean;
}

function controlsOf({ id, path, line, durationMs = 0, note, since, ...can }: Controls): Node[] {
  const control = (title: string, label: string, type: "stopCall" | "backgroundCall") => {
    const made = button(title, "quiet", () => post({ type, id }), label);
    made.ariaLabel = label;
    return made;
  };
  return [
    note && element("span", "time", note),
    since && timeSince(since),
    durationMs >= 1000 && element("span", "time", duration(durationMs)),
    can.canBackground && control("⇣", "Move to the background", "backgroundCall"),
    can.canStop && control("■", "End this call", "stopCall"),
    path && fileLink(path, line, "open"),
  ].filter((part) => part instanceof Node);
}

/** A command's output is cut to its end, and anything else to its start. */
function bodyOf({ name, patch, args, output, path, status }: ToolItem, whole: boolean) {
  const most = whole ? Infinity : SHORT_LINES;
  if (patch) return diffLines(patch, most);
  const { command } = args;
  const isCommand = typeof command === "string";
  const text = plain(output) || (isCommand ? "" : JSON.stringify(args, null, 2));
  const lines = text.replace(/\n$/, "").split("\n");
  const shown = (isCommand ? lines.slice(-most) : lines.slice(0, most)).join("\n");
  const nodes =
    name === "read" && status === "done" ? [codeSpan(shown, languageOf(path))] : withPlaces(shown);
  if (isCommand && command)
    nodes.unshift(element("div", "command", "$ ", codeSpan(command, "bash")));
  return { nodes, lines: lines.length };
}
