import assert from "node:assert/strict";
import { on } from "../script.js";
import type { Step, Workbench } from "../workbench.js";

const POEM = "first\nsecond\nthird\n";

export async function tabs(bench: Workbench, step: Step): Promise<void> {
  await bench.begin({ "poem.txt": POEM }, [on("Read it", { text: "I read it." })]);
  const first = bench.page;
  const input = () => bench.chat.getByLabel("Message");
  const reload = async () => {
    await bench.page.reload({ waitUntil: "commit" });
    await bench.showChat();
  };

  await step("a prompt that is gone back to finds its lines, which have moved", async () => {
    await bench.openFile("poem.txt");
    for (const key of ["Control+Home", "ArrowDown", "Shift+ArrowDown"]) {
      await first.keyboard.press(key);
    }
    await bench.command("Pi: Send Selection to Chat");
    await bench.chat.locator(".chip").getByText("poem.txt:2").waitFor();
    await bench.say("Read it");
    await bench.settled("I read it.");
    await bench.closeEditors();
    await bench.write("project/poem.txt", `title\n\n${POEM}`);
    await bench.row("Read it").first().click();
    await bench.row("Read it").getByRole("button", { name: "Branch from Here" }).click();
    await bench.chat.locator(".chip").getByText("poem.txt:4").waitFor();
  });

  await step("a reload keeps the keys that the extension never heard of", async () => {
    await bench.draft("Read it");
    // The page posts through its parent frame. Cut off there, a key is as one that is on its way.
    await first
      .frameLocator("iframe.webview")
      .locator("body")
      .evaluate(() => {
        Reflect.get(globalThis, "MessagePort").prototype.postMessage = () => undefined;
      });
    await input().fill("Read it again");
    await reload();
    await bench.draft("Read it again");
    await bench.chat.locator(".chip").getByText("poem.txt:4").waitFor();
  });

  await step("each tab has its own draft", async () => {
    await bench.openTab();
    await bench.showChat();
    await bench.chat.getByRole("button", { name: "Take Over" }).waitFor();
    assert.equal(await input().inputValue(), "");
  });

  await step("which its own reload keeps", async () => {
    await input().fill("Of the second tab");
    await reload();
    await bench.draft("Of the second tab");
    await input().fill("");
  });

  await step("and the first tab's draft is as it was", async () => {
    await bench.page.close();
    bench.page = first;
    await reload();
    await bench.draft("Read it again");
    await bench.chat.locator(".chip").click();
    await input().fill("");
  });
}
