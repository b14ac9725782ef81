// The pickers for how a session works: its model, thinking, permissions and sandbox.
import { isRpcError, type Client, type ListedModel, type SessionState } from "pi-rpc-client";
import * as vscode from "vscode";
import type { Agent } from "./agent.js";
import { signIn } from "./sign-in.js";
import { literal } from "./words.js";

const MODELS_SHOWN = 200;
const PERMISSIONS = {
  ask: "Asks before each edit and command.",
  acceptEdits: "Edits the project's ordinary files unasked, and asks before commands.",
  auto: "Runs edits and commands unasked.",
  readOnly: "Only reads, and asks nothing.",
};
const SANDBOXES = {
  workspace: "Commands and edits can change the project, temporary folders and package caches.",
  readOnly: "They can change only temporary folders.",
  off: "They can change whatever you can.",
};

/** The choice also becomes the default for new sessions. */
export async function pickModel(agent: Agent): Promise<void> {
  const client = await agent.client();
  const choice = await searchModels(client, (await agent.state()).model);
  if (!choice) return;
  const model = `${choice.provider}/${choice.id}`;
  const use = async () =>
    agent.adopt(await client.request("session/setModel", { model, saveDefault: true }));
  try {
    await use();
  } catch (error) {
    if (!isRpcError(error, "AuthRequired")) throw error;
    if (await signIn(agent, choice.provider)) await use();
  }
}

export async function pickThinking(agent: Agent): Promise<void> {
  const { sessionId, thinkingLevel: now, thinkingLevels } = await agent.state();
  const title = thinkingLevels.length > 1 ? "Thinking Level" : "This model has one thinking level";
  const thinkingLevel = await pickOne(title, thinkingLevels, now);
  if (thinkingLevel) await agent.configure({ sessionId, thinkingLevel });
}

export async function pickPermissions(agent: Agent): Promise<void> {
  const { sessionId, permissions: now } = await agent.state();
  const permissions = await pickOne("Permissions", keysOf(PERMISSIONS), now, PERMISSIONS);
  if (permissions) await agent.configure({ sessionId, permissions });
}

export async function pickSandbox(agent: Agent): Promise<void> {
  const { sessionId, sandbox: now } = await agent.state();
  const unheld = now?.mechanism === "none" && now.mode !== "off";
  const title = unheld ? "Sandbox: this machine cannot confine anything" : "Sandbox";
  const workspace = [SANDBOXES.workspace, ...(now?.gaps ?? [])].join(" ");
  const sandbox = await pickOne(title, keysOf(SANDBOXES), now?.mode, { ...SANDBOXES, workspace });
  if (sandbox) await agent.configure({ sessionId, sandbox });
}

function keysOf<Key extends string>(record: Record<Key, string>): Key[] {
  return Object.keys(record) as Key[];
}

async function pickOne<Value extends string>(
  title: string,
  values: readonly Value[],
  current: Value | undefined,
  meanings?: Record<Value, string>,
): Promise<Value | undefined> {
  const items = values.map((label) => ({
    label,
    description: label === current ? "current" : undefined,
    detail: meanings?.[label],
  }));
  return (await vscode.window.showQuickPick(items, { title }))?.label;
}

/** Lists the models that can be used, and searches the whole catalogue as the user types. */
async function searchModels(
  client: Client,
  current: SessionState["model"],
): Promise<ListedModel | undefined> {
  const picker = vscode.window.createQuickPick<vscode.QuickPickItem & { model: ListedModel }>();
  picker.title = "Model";
  picker.placeholder = "Search every provider's models";
  const isCurrent = ({ provider, id }: ListedModel) =>
    provider === current?.provider && id === current.id;
  const rank = (model: ListedModel) => Number(isCurrent(model)) * 2 + Number(model.available);
  const search = async (typed: string) => {
    picker.busy = true;
    const { models } = await client.request("models/list", { query: typed.trim() || undefined });
    if (typed !== picker.value) return;
    picker.busy = false;
    picker.items = models
      .toSorted((one, other) => rank(other) - rank(one))
      .slice(0, MODELS_SHOWN)
      .map((model) => ({ ...modelItem(model, isCurrent(model)), model }));
  };
  try {
    return await new Promise((resolve, reject) => {
      picker.onDidChangeValue((typed) => search(typed).catch(reject));
      // While a search runs, the rows are those of an earlier text.
      picker.onDidAccept(() => {
        const [item] = picker.selectedItems;
        if (item && !picker.busy) resolve(item.model);
      });
      picker.onDidHide(() => resolve(undefined));
      picker.show();
      search("").catch(reject);
    });
  } finally {
    picker.dispose();
  }
}

function modelItem(model: ListedModel, isCurrent: boolean): vscode.QuickPickItem {
  const { name, provider, id, available, contextWindow, cost } = model;
  const facts = [
    !available && "$(key) needs a sign-in",
    `${Math.round(contextWindow / 1000).toLocaleString()}k context`,
    cost && `$${cost.input} in and $${cost.output} out, a million tokens`,
  ];
  return {
    label: literal(name),
    description: `${provider}/${id}${isCurrent ? " · current" : ""}`,
    detail: facts.filter(Boolean).join(" · "),
    alwaysShow: true, // The server has done the filtering.
  };
}
