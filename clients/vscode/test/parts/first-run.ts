import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { rm } from "node:fs/promises";
import { until, type Step, type Workbench } from "../workbench.js";

const KEY = "made-up-key-for-a-test";

/** No prompt is sent while a key is stored, so no provider is ever asked. */
export async function firstRun(bench: Workbench, step: Step): Promise<void> {
  const { page, chat, icon, statusBar } = bench;
  const closeModal = () => page.locator(".monaco-modal-editor-block .codicon-close").last().click();

  await step("nothing runs until the folder is trusted", async () => {
    await statusBar.getByText("Restricted Mode").click();
    const trust = page.getByRole("button", { name: /^Trust\b/ }).first();
    await trust.waitFor();
    assert.equal(await icon.count(), 0);
    assert.equal(existsSync(bench.path("pid")), false);
    await rm(bench.path("launch"));
    await trust.click();
    await icon.waitFor();
    await closeModal();
  });

  await step("a missing executable says what to do, and keeps the prompt", async () => {
    await bench.widenSidebar();
    await icon.click();
    await chat.getByText(/Cannot find .*launch\. Install it/).waitFor();
    await bench.say("Hello?");
    await bench.draft("Hello?");
  });

  await step("Open Settings finds the executable's setting", async () => {
    await bench.press("Open Settings");
    await page.locator('.settings-editor [data-key="piRpc.path"]').waitFor();
  });

  await step("with no key, it offers a sign-in at once", async () => {
    await closeModal();
    await bench.installAgent("");
    await bench.press("Try Again");
    await statusBar.getByText("Sign in to use Pi").waitFor();
    await chat.getByRole("button", { name: "Sign In" }).waitFor();
  });

  await step("a prompt without a key is kept", async () => {
    await bench.press("Send");
    await chat.getByText("The agent has the environment").waitFor();
    await bench.draft("Hello?");
  });

  await step("a key is stored, and gives the session a model", async () => {
    await bench.press("Sign In");
    await page.getByPlaceholder("Sign in to a provider").waitFor();
    await bench.pick("Anthropic");
    await bench.enter("API key for Anthropic", KEY);
    await statusBar.getByText(/Claude/).waitFor();
    await chat.getByRole("alert").waitFor({ state: "hidden" });
    assert.ok((await bench.read(".pi/agent/auth.json")).includes(KEY));
    assert.ok(!(await bench.read("log")).includes(KEY));
  });

  await step("the model picker searches the catalogue", async () => {
    await statusBar.getByText(/Claude/).click();
    await bench.choice("· current").waitFor();
    await bench.picker.locator("input[type=text]").fill("pro deepseek/");
    await bench.choice("deepseek/deepseek").getByText("needs a sign-in").waitFor();
  });

  await step("a model without a key asks for one, and is remembered", async () => {
    await bench.choice("deepseek/deepseek").click();
    await bench.enter("API key for DeepSeek", KEY);
    await statusBar.getByText(/DeepSeek/).waitFor();
    await until(() => existsSync(bench.path(".pi/agent/settings.json")));
    assert.match(await bench.read(".pi/agent/settings.json"), /"defaultProvider": "deepseek"/);
  });

  await step("the thinking level is set", async () => {
    await chat.getByRole("button", { name: /^thinking / }).click();
    await bench.choice("current").waitFor();
    await bench.pick("off");
    await chat.getByRole("button", { name: "thinking off" }).waitFor();
  });

  await step("signing out removes the key", async () => {
    await bench.command("Pi: Sign Out");
    await page.getByPlaceholder("Sign out of a provider").waitFor();
    await bench.pick("DeepSeek");
    await until(async () => !(await bench.read(".pi/agent/auth.json")).includes("deepseek"));
    await statusBar.getByText("Sign in to use Pi").waitFor();
  });

  for (const name of ["auth", "settings"]) {
    await rm(bench.path(`.pi/agent/${name}.json`), { force: true });
  }
}
