import { isRpcError, ServerExitedError, SpawnError } from "pi-rpc-client";
import type { Button, Problem } from "./messages.js";

const SETTINGS: Button = { title: "Open Settings", command: "piRpc.openSettings" };
const RESTART: Button = { title: "Restart", command: "piRpc.restart" };

/** Another process has the session at `path`. */
export class SessionElsewhere extends Error {
  constructor(
    readonly path: string,
    message = "That session is open in another window or program.",
  ) {
    super(message);
  }
}

/** Returns what to say of an error, with the buttons that can cure it. */
export function problemOf(error: unknown, hasHistory: boolean): Problem {
  const text = error instanceof Error ? error.message : String(error);
  if (error instanceof ServerExitedError && hasHistory) {
    return { text, actions: [{ ...RESTART, title: "Restart and Resume" }] };
  }
  if (error instanceof SpawnError || error instanceof ServerExitedError) {
    return { text, actions: [SETTINGS, { ...RESTART, title: "Try Again" }] };
  }
  if (isRpcError(error, "SessionLocked")) {
    return problemOf(new SessionElsewhere(error.data.path), hasHistory);
  }
  if (error instanceof SessionElsewhere) {
    return {
      text: `${text} Take it over, which stops any run there, or go on in a fork of it.`,
      actions: [
        { title: "Take Over", command: "piRpc.takeOver", args: [error.path] },
        { title: "Fork", command: "piRpc.forkSession", args: [error.path] },
      ],
    };
  }
  if (isRpcError(error, "NoModel") || isRpcError(error, "AuthRequired")) {
    const hint = "The agent has the environment that the editor was started with.";
    const args = isRpcError(error, "AuthRequired") ? [error.data.provider] : [];
    const signIn: Button = { title: "Sign In", command: "piRpc.signIn", args };
    return { text: `${text}\n${hint}`, actions: [signIn, RESTART] };
  }
  if (isRpcError(error, "Busy")) {
    return { text: "The agent is busy. Wait for it to finish, or stop it.", actions: [] };
  }
  return { text, actions: [] };
}
