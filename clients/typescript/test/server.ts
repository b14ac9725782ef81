import { mkdir, mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { TestContext } from "node:test";
import { Client, type ClientOptions } from "pi-rpc-client";

/** A scratch project, and a way to start real servers in it that answer with `replies`. */
export async function project(t: TestContext, replies?: unknown[]) {
  const home = await mkdtemp(join(tmpdir(), "pi-rpc-"));
  const cwd = join(home, "project");
  const script = join(home, "script.json");
  await mkdir(cwd);
  await writeFile(script, JSON.stringify(replies ?? []));
  const clients: Client[] = [];
  t.after(async () => {
    await Promise.all(clients.map((client) => client.close()));
    await rm(home, { recursive: true });
  });
  const env = { PATH: process.env.PATH, HOME: home };
  const start = async (options: ClientOptions = {}) => {
    const args = [...(replies ? ["--scripted-model", script] : []), ...(options.args ?? [])];
    const client = await Client.start({ cwd, env, ...options, args });
    clients.push(client);
    return client;
  };
  return { cwd, env, script, start };
}

export function call(name: string, args: object) {
  return { toolCalls: [{ name, arguments: args }] };
}

/** A reply that streams `text` and then never ends. */
export function endless(text: string) {
  return { text, gateAfterText: "never" };
}
