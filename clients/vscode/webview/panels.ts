// What stands between the transcript and the input box.
import type { Attempt, Diagnostic, Job, PlanStep } from "pi-rpc-client";
import type { Problem, Status } from "../src/messages.js";
import { timeSince } from "./clock.js";
import { plain } from "./code.js";
import { button, element, fold, row, section } from "./dom.js";
import { post, run } from "./host.js";
import { fileLink } from "./links.js";

const STEP_MARKS = { pending: "○", in_progress: "●", completed: "✓" };
const UNDER_WAY: Attempt["status"][] = ["starting", "working", "checking"];

/** Returns the function that draws the panels in `root`. Each is redrawn only when it changes. */
export function panels(root: HTMLElement): (status: Status) => void {
  const panel = <Key extends keyof Status>(key: Key, render: (value: Status[Key]) => Node[]) => {
    const draw = section(root.appendChild(element("div", "")), render);
    return (status: Status) => draw(status[key]);
  };
  const all = [
    panel("problem", (problem) => (problem ? [problemPanel(problem)] : [])),
    panel("setup", (text) => (text ? [setupPanel(text)] : [])),
    panel("diagnostics", (diagnostics) => [
      ...diagnosticsPanel(diagnostics.filter((each) => !isUntrusted(each))),
      ...(diagnostics.some(isUntrusted) ? [trustPanel()] : []),
    ]),
    panel("plan", (plan) => (plan.length ? [planPanel(plan)] : [])),
    panel("inCopy", (inCopy) => (inCopy ? [copyRow()] : [])),
    panel("attempts", attemptRows),
    panel("jobs", (jobs) => jobs.map(jobRow)),
    panel("unfinished", (how) => (how ? [unfinishedRow(how)] : [])),
    panel("queue", queueRows),
  ];
  return (status) => all.forEach((draw) => draw(status));
}

/** One line: text that is cut to fit, and controls that are not. */
function line(text: string, ...controls: Node[]): HTMLElement {
  const label = element("span", "title", text);
  label.title = text;
  return element("div", "line", label, ...controls);
}

function named(made: HTMLElement, label: string): HTMLElement {
  made.ariaLabel = label;
  return made;
}

function isUntrusted({ code }: Diagnostic): boolean {
  return code === "untrusted_project";
}

/** In place of the server's message, whose advice is for the command line. */
function trustPanel(): HTMLElement {
  const text = "This project's .pi folder can run code, so it is not loaded. ";
  return element(
    "div",
    "notice",
    text,
    button("Trust it", "link", () => run("piRpc.trustProject")),
  );
}

/** One line, the most serious, that unfolds into them all. */
function diagnosticsPanel(diagnostics: Diagnostic[]): HTMLElement[] {
  const lead = diagnostics.find(({ severity }) => severity !== "info") ?? diagnostics[0];
  if (!lead) return [];
  const count = diagnostics.length > 1 ? `(${diagnostics.length}) ` : "";
  const summary = element("summary", `notice ${lead.severity}`, count + lead.message);
  const lines = diagnostics.map(({ message, path }) =>
    element("div", "notice", path ? `${path}: ${message}` : message),
  );
  return [element("details", "", summary, ...lines)];
}

function problemPanel({ text, actions }: Problem): HTMLElement {
  const buttons = actions.map(({ title, command, args = [] }, index) =>
    button(title, index ? "secondary" : "", () => run(command, ...args)),
  );
  const dismiss = button("Dismiss", "secondary", () => post({ type: "dismiss" }));
  const panel = element(
    "div",
    "card problem",
    element("p", "", plain(text)),
    row(...buttons, dismiss),
  );
  panel.role = "alert";
  return panel;
}

function setupPanel(text: string): HTMLElement {
  const panel = element(
    "div",
    "card",
    element("p", "", element("strong", "", "Sign in to a model's provider to begin.")),
    fold("aside", "Details", element("p", "", text)),
    row(
      button("Sign In", "", () => run("piRpc.signIn")),
      button("Choose a Model", "secondary", () => run("piRpc.pickModel")),
    ),
  );
  panel.role = "alert";
  return panel;
}

/** Folded, it still says which step is in hand. */
function planPanel(plan: PlanStep[]): HTMLElement {
  const done = plan.filter(({ status }) => status === "completed").length;
  const current = plan.find(({ status }) => status === "in_progress");
  const steps = plan.map(({ content, status }) => {
    const mark = named(element("span", "mark", STEP_MARKS[status]), status.replace("_", " "));
    mark.role = "img";
    return element("li", status, mark, element("span", "", content));
  });
  const inHand = element("span", "step", current ? ` · ${current.content}` : "");
  const title = element("span", "", `Plan ${done}/${plan.length}`, inHand);
  const panel = fold("plan", title, element("ul", "", ...steps));
  panel.open = done < plan.length && plan.length <= 8;
  return panel;
}

function copyRow(): HTMLElement {
  return line(
    "In a private copy",
    button("Apply", "link", () => run("piRpc.applyAttempt")),
    button("Discard", "link", () => run("piRpc.discardAttempt")),
  );
}

function jobRow({ jobId, command, startedAt, outputPath }: Job): HTMLElement {
  const stop = button("■", "quiet", () => post({ type: "stopJob", id: jobId }), "End this job");
  const output = outputPath ? [fileLink(outputPath, undefined, "output")] : [];
  return line(`${jobId}: ${command}`, timeSince(startedAt), ...output, named(stop, `End ${jobId}`));
}

function attemptRows(attempts: readonly Attempt[]): HTMLElement[] {
  const over = attempts.every(({ status }) => !UNDER_WAY.includes(status));
  return attempts.map(({ number, model, status, sessionId, size, usage, ...said }) => {
    const facts = [
      `Attempt ${number}: ${status}`,
      size?.files && `+${size.added} −${size.removed}`,
      usage.cost.total && `$${usage.cost.total.toFixed(2)}`,
    ];
    const controls: HTMLElement[] = [];
    const add = (title: string, act: () => void) =>
      controls.push(named(button(title, "link", act), `${title} attempt ${number}`));
    if (sessionId && UNDER_WAY.includes(status)) {
      add("End", () => post({ type: "stopAttempt", id: sessionId }));
    } else if (sessionId) {
      if (size?.files) add("Diff", () => run("piRpc.showAttempt", sessionId));
      if (over && size?.files) add("Apply", () => run("piRpc.applyAttempt", sessionId));
      if (over) add("Discard", () => run("piRpc.discardAttempt", sessionId));
    }
    const words = [model, said.error?.message, said.conflict, said.text].filter(Boolean).join("\n");
    const title = element("span", "title", facts.filter(Boolean).join(" · "));
    const summary = element("summary", "", title, element("span", "controls", ...controls));
    const check = said.check?.output ? [element("pre", "", plain(said.check.output))] : [];
    return element(
      "details",
      `attempt ${status}`,
      summary,
      element("div", "notice", words),
      ...check,
    );
  });
}

function unfinishedRow(how: NonNullable<Status["unfinished"]>): HTMLElement {
  const [text, title] =
    how === "failed" ? ["The run failed.", "Retry"] : ["The run was interrupted.", "Continue"];
  return line(
    text,
    button(title, "", () => post({ type: "retry" })),
  );
}

function queueRows(queue: Status["queue"]): HTMLElement[] {
  const hint = "Put the queued messages back in the box";
  const takeBack = button("Take back", "link", () => post({ type: "takeBackQueue" }), hint);
  return queue.map(({ text, followUp }, index) => {
    const made = line(
      `${followUp ? "Follow-up" : "Queued"}: ${text}`,
      ...(index ? [] : [takeBack]),
    );
    made.classList.add("queued");
    return made;
  });
}
