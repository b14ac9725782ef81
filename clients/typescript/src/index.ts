export { Client, type ClientOptions, type Prompt } from "./client.js";
export type { Handler, ParamsOf, RequestOptions, ResultOf } from "./connection.js";
export { isRpcError, RpcError, ServerExitedError, SpawnError } from "./errors.js";
export type { Handlers, Tool } from "./handlers.js";
export { LiveView, type ViewListener } from "./live-view.js";
export type * from "./protocol.js";
export type { Run } from "./run.js";
export { ended, reduce, viewOf, withEarlier } from "./view.js";
export type { Attached, Conversation, Item, ToolItem, View } from "./view.js";
