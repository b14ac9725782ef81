import type { Handler } from "./connection.js";
import type { ClientTool, ClientToolAnswer, InitializationOptions } from "./protocol.js";
import type { InitializeParams } from "./protocol.js";

/** A tool that the model can call, and that runs in this process. */
export interface Tool extends ClientTool {
  /** `args` has been checked against `parameters`. What is thrown goes to the model. */
  run(
    args: Record<string, unknown>,
    signal: AbortSignal,
  ): string | ClientToolAnswer | Promise<string | ClientToolAnswer>;
}

/** What the client does for the server. Giving a handler declares it. */
export interface Handlers {
  /** With this, every call that can change something waits for an answer. */
  approve?: Handler<"client/approve">;
  dialog?: Handler<"client/dialog">;
  tools?: readonly Tool[];
  hooks?: { names: InitializationOptions["hooks"]; handle: Handler<"client/hook"> };
  applyEdit?: Handler<"workspace/applyEdit">;
  save?: Handler<"client/save">;
  diagnostics?: Handler<"client/diagnostics">;
}

/** `params`, with the declarations that make the server use `handlers`. */
export function declare(handlers: Handlers, params: InitializeParams = {}): InitializeParams {
  return {
    ...params,
    capabilities: {
      ...params.capabilities,
      workspace: { ...params.capabilities?.workspace, applyEdit: !!handlers.applyEdit },
    },
    initializationOptions: {
      ...params.initializationOptions,
      approvals: !!handlers.approve,
      dialogs: !!handlers.dialog,
      save: !!handlers.save,
      diagnostics: !!handlers.diagnostics,
      hooks: handlers.hooks?.names,
      tools: handlers.tools?.map(({ name, description, parameters, readOnly, timeoutMs }) => ({
        name,
        description,
        parameters,
        readOnly,
        timeoutMs,
      })),
    },
  };
}

export function toolHandler(tools: readonly Tool[]): Handler<"client/tool"> {
  return async ({ name, args }, signal) => {
    try {
      const tool = tools.find((each) => each.name === name);
      if (!tool) throw new Error(`The client has no tool named ${name}.`);
      const answer = await tool.run(args, signal);
      return typeof answer === "string" ? { content: answer } : answer;
    } catch (error) {
      return { content: error instanceof Error ? error.message : String(error), isError: true };
    }
  };
}
