import { spawn, type ChildProcessWithoutNullStreams } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { setTimeout } from "node:timers/promises";
import { ServerExitedError, SpawnError } from "./errors.js";

const STDERR_KEPT = 2000;
const PIPE_GRACE_MS = 1000;

export interface ProcessOptions {
  /** Default: `pi-rpc`, on the PATH. */
  command?: string;
  args?: readonly string[];
  /** The directory that the agent works in. Default: this process's. */
  cwd?: string;
  /** Default: this process's. */
  env?: NodeJS.ProcessEnv;
  /** Takes the server's warnings, and what its extensions print. */
  onStderr?: (text: string) => void;
}

export interface ServerProcess {
  child: ChildProcessWithoutNullStreams;
  exited: Promise<ServerExitedError>;
}

export async function spawnServer(options: ProcessOptions): Promise<ServerProcess> {
  const { command = "pi-rpc", args = [], cwd, env, onStderr } = options;
  let child: ChildProcessWithoutNullStreams;
  try {
    child = spawn(command, args, { cwd, env, windowsHide: true });
    await once(child, "spawn");
  } catch (cause) {
    throw new SpawnError(explain(cause as NodeJS.ErrnoException, command, cwd), { cause });
  }

  let stderr = "";
  child.stderr.setEncoding("utf8").on("data", (text: string) => {
    stderr = (stderr + text).slice(-STDERR_KEPT);
    onStderr?.(text);
  });
  // A process that the server left behind can hold its pipes open, so "close" may never come.
  const ended = Promise.race([
    once(child, "close"),
    once(child, "exit").then(() => setTimeout(PIPE_GRACE_MS, undefined, { ref: false })),
  ]);
  return {
    child,
    exited: ended.then(() => new ServerExitedError(child.exitCode, child.signalCode, stderr)),
  };
}

function explain(error: NodeJS.ErrnoException, command: string, cwd?: string): string {
  // Node gives the same error for a missing directory as for a missing executable.
  if (cwd && !existsSync(cwd)) return `Cannot start pi-rpc in ${cwd}: there is no such directory.`;
  if (error.code !== "ENOENT") return `Cannot start ${command}: ${error.message}.`;
  return `Cannot find ${command}. Install it with "pipx install ." in a checkout of pi-rpc, or give its full path.`;
}
