import type { Client, Switched } from "pi-rpc-client";
import * as vscode from "vscode";

/** Keeps `$(name)` in a label from being drawn as an icon. */
export function literal(text: string): string {
  return text.replaceAll("$(", "\\$(");
}

export async function pickSession(client: Client): Promise<Switched | undefined> {
  const { sessions } = await client.request("session/list", {});
  const choice = await vscode.window.showQuickPick(
    sessions.map(({ name, firstMessage, modified, messageCount, open, path }) => ({
      label: literal(name ?? (firstMessage || "Untitled")),
      description: open ? "current" : undefined,
      detail: `${new Date(modified).toLocaleString()} · ${messageCount} messages`,
      path,
    })),
    { placeHolder: sessions.length ? "Resume a session" : "This folder has no sessions yet" },
  );
  return choice && client.request("session/resume", { session: choice.path });
}

export async function pickModel(client: Client): Promise<void> {
  const { models } = await client.request("models/list", {});
  const { model: current } = await client.request("session/state", {});
  const choice = await vscode.window.showQuickPick(
    models
      .toSorted((a, b) => Number(b.available) - Number(a.available))
      .map(({ name, provider, id, unavailableReason }) => {
        const model = `${provider}/${id}`;
        const isCurrent = provider === current?.provider && id === current.id;
        const description = isCurrent ? `${model} · current` : model;
        return { label: literal(name), description, detail: unavailableReason, model };
      }),
    { placeHolder: "Choose a model", matchOnDescription: true },
  );
  if (choice) await client.request("session/setModel", { model: choice.model });
}
