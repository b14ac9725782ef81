import { createHash, randomUUID } from "node:crypto";
import { mkdirSync, readdirSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";

/** The values of one draft, by key. */
export type Values = Record<string, unknown>;

const CLOSED = "closed";

/**
 * One window's draft, in a folder of our own that is named `ID.PID`. The workspace's state will not
 * do, since a browser stores it late, and each tab overwrites all that another has stored.
 */
export class DraftStore {
  readonly id: string;
  readonly #project: string;
  readonly #values: Values = {};
  #folder: string;

  constructor(
    private readonly root: string,
    project: string,
    private readonly onError: (error: unknown) => void,
  ) {
    this.#project = createHash("sha256").update(project).digest("hex").slice(0, 16);
    this.id = `${this.#project}-${randomUUID()}`;
    this.#folder = join(root, `${this.id}.${process.pid}`);
    this.claim();
  }

  /** Tells whether a draft is of this project. A tab can be turned to another. */
  isOfProject(id: string): boolean {
    return id.startsWith(this.#project);
  }

  /** Writes at once. A window whose draft another has taken is on its way out, and writes nothing. */
  set(key: string, value: unknown): void {
    this.#values[key] = value;
    this.#trying(() => {
      const file = join(this.#folder, key);
      writeFileSync(`${file}.new`, JSON.stringify(value), { mode: 0o600 });
      renameSync(`${file}.new`, `${file}.json`);
    });
  }

  /** Stores the draft anew if it was taken, as by a tab that was made as a duplicate of this one. */
  claim(): void {
    this.#trying(() => {
      if (mkdirSync(this.#folder, { recursive: true, mode: 0o700 }) === undefined) return;
      for (const [key, value] of Object.entries(this.#values)) this.set(key, value);
    });
  }

  /**
   * Hands over the draft that this tab had before its reload, and then removes it. A tab that had
   * none gets those of the windows that have closed.
   */
  take(previous: string | undefined, adopt: (values: Values, id: string) => void): void {
    this.#trying(() => {
      const all = readdirSync(this.root).filter(
        (name) => this.isOfProject(name) && !name.startsWith(this.id),
      );
      const own = all.filter((name) => name.split(".")[0] === previous);
      for (const name of own.length ? own : all.filter(isAbandoned)) {
        const [id = ""] = name.split(".");
        const taken = join(this.root, `${id}.${process.pid}.taken`);
        this.#trying(() => {
          renameSync(join(this.root, name), taken); // Only one window can win this.
          adopt(valuesIn(taken), id);
          rmSync(taken, { recursive: true });
        });
      }
    });
  }

  /** Frees the draft for the next window, even if another process gets this one's id. */
  close(): void {
    this.#trying(() => {
      const closed = join(this.root, `${this.id}.${CLOSED}`);
      renameSync(this.#folder, closed);
      this.#folder = closed;
    });
  }

  #trying(work: () => void): void {
    try {
      work();
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code !== "ENOENT") this.onError(error);
    }
  }
}

function isAbandoned(name: string): boolean {
  try {
    const owner = name.split(".")[1];
    return owner === CLOSED || !process.kill(Number(owner), 0);
  } catch {
    return true;
  }
}

function valuesIn(folder: string): Values {
  const values: Values = {};
  for (const name of readdirSync(folder).filter((each) => each.endsWith(".json"))) {
    const text = readFileSync(join(folder, name), "utf8");
    // A power cut can leave a file empty.
    if (text) values[name.slice(0, -".json".length)] = JSON.parse(text);
  }
  return values;
}
