import { isRpcError, type AuthResult, type AuthStatus, type Client } from "pi-rpc-client";
import * as vscode from "vscode";
import type { Agent } from "./agent.js";
import { literal, offer } from "./words.js";

const SOURCES = {
  signIn: "signed in",
  storedKey: "has a stored key",
  configuration: "has a key in models.json",
  environment: "has a key in the environment",
  cloud: "has cloud credentials",
};
const METHODS = { browser: "Sign in with a browser", apiKey: "Enter an API key" };

/** Signs in to a provider, which the user chooses unless it is given. False if they back out. */
export async function signIn(agent: Agent, provider?: string): Promise<boolean> {
  const client = await agent.client();
  const { providers } = await client.request("auth/list", {});
  const choices = providers.filter(({ methods }) => methods.length);
  const named = providers.find((each) => each.provider === provider);
  if (named && !named.methods.length) {
    throw new Error(`${named.name} takes its credentials from the environment, not a sign-in.`);
  }
  const chosen = named ?? (await pickProvider(choices, "Sign in to a provider"));
  const method = chosen && (await pickMethod(chosen));
  if (!method) return false;
  const result = await (method === "apiKey" ? withKey : withBrowser)(client, chosen);
  if (result) await announce(agent, result);
  return !!result;
}

export async function signOut(agent: Agent): Promise<void> {
  const client = await agent.client();
  const { providers } = await client.request("auth/list", {});
  const stored = providers.filter(({ source }) => source === "signIn" || source === "storedKey");
  const placeHolder = stored.length ? "Sign out of a provider" : "No key or sign-in is stored";
  const chosen = await pickProvider(stored, placeHolder);
  if (!chosen) return;
  await announce(agent, await client.request("auth/logout", { provider: chosen.provider }));
}

async function announce(agent: Agent, { message }: AuthResult): Promise<void> {
  agent.adopt(await agent.state());
  offer(message);
}

async function pickProvider(providers: AuthStatus[], placeHolder: string) {
  const items = providers.map((status) => ({
    label: literal(status.name),
    description: [status.provider, status.source && SOURCES[status.source], status.account]
      .filter(Boolean)
      .join(" · "),
    status,
  }));
  const options = { placeHolder, matchOnDescription: true, ignoreFocusOut: true };
  return (await vscode.window.showQuickPick(items, options))?.status;
}

async function pickMethod({ name, methods }: AuthStatus) {
  if (methods.length === 1) return methods[0];
  const items = methods.map((method) => ({ label: METHODS[method], method }));
  return (await vscode.window.showQuickPick(items, { title: name }))?.method;
}

async function withKey(client: Client, { provider, name }: AuthStatus) {
  const apiKey = await vscode.window.showInputBox({
    title: `API key for ${name}`,
    prompt: "It is stored in a file that only you can read, and is tried at the next prompt.",
    password: true,
    ignoreFocusOut: true,
    validateInput: (text) => (text.trim() ? undefined : "Paste the key."),
  });
  return apiKey ? client.request("auth/login", { provider, apiKey: apiKey.trim() }) : undefined;
}

/** The box stays up during the wait, for a browser that cannot reach the server's machine. */
async function withBrowser(client: Client, { provider, name }: AuthStatus) {
  const box = vscode.window.createInputBox();
  box.title = `Finish signing in to ${name} in your browser`;
  box.prompt =
    "If no page opened, copy its address with the button above. " +
    "If the last page does not load, paste that page's address here.";
  box.ignoreFocusOut = true;
  box.password = true;
  const gaveUp = new AbortController();
  box.onDidHide(() => gaveUp.abort());
  box.onDidAccept(() =>
    client.request("auth/login", { provider, redirectUrl: box.value }).catch((error: unknown) => {
      if (isRpcError(error, "InvalidParams")) box.validationMessage = error.message;
    }),
  );
  const stopListening = client.onSignInUrl((page) => {
    if (page.provider !== provider) return;
    // A parsed URI would be escaped anew, which changes the query. A string is opened as it is.
    void vscode.commands.executeCommand("vscode.open", page.url);
    // A browser may block the new tab, and code-server spoils an address on its own machine.
    box.buttons = [{ iconPath: new vscode.ThemeIcon("copy"), tooltip: "Copy the Sign-In Address" }];
    box.onDidTriggerButton(() => vscode.env.clipboard.writeText(page.url));
    box.show();
  });
  try {
    return await client.request("auth/login", { provider }, { signal: gaveUp.signal });
  } catch (error) {
    if (isRpcError(error, "Aborted")) return undefined;
    throw error;
  } finally {
    stopListening();
    box.dispose();
  }
}
