import type { Action, FromWebview } from "../src/messages.js";

const host = acquireVsCodeApi();

export function post(message: FromWebview): void {
  host.postMessage(message);
}

export function run(command: Action, ...args: unknown[]): void {
  post({ type: "action", command, args });
}
