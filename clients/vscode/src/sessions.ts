// The commands that choose, name, export and describe a session.
import { join } from "node:path";
import type { Switched } from "pi-rpc-client";
import * as vscode from "vscode";
import type { Agent } from "./agent.js";
import { counted, dollars, literal, offer } from "./words.js";

export async function pickSession(agent: Agent): Promise<Switched | undefined> {
  const client = await agent.client();
  const { sessions } = await client.request("session/list", {});
  const current = agent.view?.state.sessionId;
  const choice = await vscode.window.showQuickPick(
    sessions.map(({ sessionId, name, firstMessage, modified, messageCount, worktree, path }) => ({
      label: literal(name ?? (firstMessage || "Untitled")),
      description: [sessionId === current && "current", worktree && "private copy"]
        .filter(Boolean)
        .join(" · "),
      detail: `${new Date(modified).toLocaleString()} · ${counted(messageCount, "message")}`,
      path,
    })),
    {
      placeHolder: sessions.length ? "Resume a session" : "This folder has no sessions yet",
      matchOnDescription: true,
    },
  );
  return choice && client.request("session/resume", { session: choice.path });
}

export async function takeOver(agent: Agent, session: string): Promise<Switched> {
  const client = await agent.client();
  return vscode.window.withProgress({ location: { viewId: "piRpc.chat" } }, () =>
    client.request("session/resume", { session, takeOver: true }),
  );
}

export async function rename(agent: Agent): Promise<void> {
  const { sessionId, name: value } = await agent.state();
  const name = await vscode.window.showInputBox({ title: "Rename Session", value });
  if (name === undefined) return;
  await (await agent.client()).request("session/rename", { sessionId, name });
}

export async function exportSession(agent: Agent): Promise<void> {
  const { sessionId, name = "session", cwd, worktree } = await agent.state();
  const stem = name.replaceAll(/[^\p{L}\p{N}]+/gu, "-");
  const target = await vscode.window.showSaveDialog({
    title: "Export Session as .html, .md or .jsonl",
    defaultUri: vscode.Uri.file(join(worktree?.source ?? cwd, `${stem}.html`)),
  });
  if (!target) return;
  // The dialog has asked about a file that exists.
  const params = { sessionId, path: target.fsPath, overwrite: true };
  await (await agent.client()).request("session/export", params);
  offer("The session is exported.", { Open: "vscode.open" }, target);
}

export async function copyReply(agent: Agent): Promise<void> {
  const reply = agent.view?.items.findLast((item) => item.kind === "text");
  if (reply?.kind !== "text") throw new Error("There is no reply to copy yet.");
  await vscode.env.clipboard.writeText(reply.text);
  vscode.window.setStatusBarMessage("The last reply is copied.", 3000);
}

export async function showCost(agent: Agent): Promise<void> {
  const stats = await (await agent.client()).request("session/stats", {});
  const { input, output, cacheRead, cacheWrite, total } = stats.tokens;
  const parts = { in: input, out: output, "read from cache": cacheRead, cached: cacheWrite };
  await vscode.window.showQuickPick(
    [
      {
        label: `Total: ${dollars(stats.cost, stats.costUnknown)}`,
        description: counted(total, "token"),
        detail: Object.entries(parts)
          .map(([name, count]) => `${count.toLocaleString()} ${name}`)
          .join(" · "),
      },
      ...stats.breakdown.map(({ key, cost, costUnknown, tokens }) => ({
        label: `${literal(key)}: ${dollars(cost, costUnknown)}`,
        description: counted(tokens, "token"),
      })),
    ],
    { title: "Cost of This Session" },
  );
}

export async function showJobs(agent: Agent): Promise<void> {
  const client = await agent.client();
  const { sessionId } = await agent.state();
  const { jobs } = await client.request("jobs/list", { sessionId });
  const choice = await vscode.window.showQuickPick(
    jobs.map((job) => ({
      label: literal(job.command),
      description: `${job.jobId} · since ${new Date(job.startedAt).toLocaleTimeString()}`,
      job,
    })),
    { placeHolder: jobs.length ? "Choose a job" : "No job is running" },
  );
  if (!choice) return;
  const { jobId, outputPath } = choice.job;
  const actions = [...(outputPath ? ["Show Its Output"] : []), "Stop It"];
  const action = await vscode.window.showQuickPick(actions, { placeHolder: choice.label });
  if (action === "Stop It") await client.request("jobs/stop", { sessionId, jobId });
  else if (action && outputPath) await vscode.window.showTextDocument(vscode.Uri.file(outputPath));
}
