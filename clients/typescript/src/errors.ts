import type { Errors } from "./protocol.js";

/** The server refused a request. The message is fit to show to the user. */
export class RpcError<Name extends keyof Errors = keyof Errors> extends Error {
  override readonly name = "RpcError";

  constructor(
    message: string,
    readonly code: number,
    readonly data: Errors[Name],
  ) {
    super(message);
  }
}

/** Tells whether `error` is the named error of the protocol, and types its `data`. */
export function isRpcError<Name extends keyof Errors>(
  error: unknown,
  name: Name,
): error is RpcError<Name> {
  return error instanceof RpcError && (error as RpcError).data.name === name;
}

/** The executable could not be started. */
export class SpawnError extends Error {
  override readonly name = "SpawnError";
}

/** The server has gone, so what was waiting for it will get no answer. */
export class ServerExitedError extends Error {
  override readonly name = "ServerExitedError";

  constructor(
    readonly exitCode: number | null,
    readonly signal: string | null,
    /** The end of what it wrote to standard error. */
    readonly stderr: string,
  ) {
    const how = signal ? `was ended by ${signal}` : `exited with status ${String(exitCode)}`;
    // With 0 it was asked to leave, and with 2 it has said what is wrong with its flags.
    const advice = exitCode === 0 || exitCode === 2 ? "" : " Restart it to resume the session.";
    super(`pi-rpc ${how}.${advice}\n${stderr}`.trim());
  }
}
