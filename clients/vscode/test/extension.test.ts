// Every test in the real host. They share one workbench, which takes long to start.
import { test } from "node:test";
import { attempts } from "./parts/attempts.js";
import { chat } from "./parts/chat.js";
import { drafts } from "./parts/drafts.js";
import { editors } from "./parts/editors.js";
import { firstDay } from "./parts/first-day.js";
import { firstRun } from "./parts/first-run.js";
import { questions } from "./parts/questions.js";
import { restores } from "./parts/restores.js";
import { session } from "./parts/session.js";
import { tabs } from "./parts/tabs.js";
import { windows } from "./parts/windows.js";
import { Workbench } from "./workbench.js";

const PARTS = {
  firstRun,
  firstDay,
  questions,
  chat,
  drafts,
  editors,
  restores,
  session,
  attempts,
  tabs,
  windows,
};
const chosen = process.env.PARTS?.split(",") ?? Object.keys(PARTS);

test("the extension in code-server", async (t) => {
  const isFirstRun = chosen.includes("firstRun");
  const bench = await Workbench.create({ "security.workspace.trust.enabled": isFirstRun });
  t.after(() => bench.close());
  await bench.installAgent();
  await bench.open();
  if (!isFirstRun) {
    await bench.showChat();
    await bench.widenSidebar();
    await bench.statusBar.getByText(/scripted/i).waitFor();
  }
  for (const [name, part] of Object.entries(PARTS)) {
    if (chosen.includes(name)) await t.test(name, (each) => part(bench, bench.steps(each)));
  }
});
