import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { readFile, writeFile } from "node:fs/promises";
import { join, resolve } from "node:path";
import { test } from "node:test";
import { promisify } from "node:util";
import { project } from "./server.js";

const run = promisify(execFile);

test("the README's example compiles and runs in an empty project", async (t) => {
  const { cwd, env, script } = await project(t, ["Hello."]);
  // Building again would rewrite dist/ under the other tests.
  const packed = await run("npm", ["pack", "--ignore-scripts", "--pack-destination", cwd]);
  await writeFile(join(cwd, "package.json"), '{"type": "module"}');
  await run("npm", ["install", "--prefer-offline", `./${packed.stdout.trim()}`], { cwd });

  const example = /```ts\n(.*?)```/s.exec(await readFile("README.md", "utf8"))?.[1] ?? "";
  await writeFile(join(cwd, "main.ts"), example);
  const types = ["--types", "node", "--typeRoots", resolve("node_modules/@types")];
  const options = ["--strict", "--skipLibCheck", "--module", "nodenext", ...types];
  await run(resolve("node_modules/.bin/tsc"), [...options, "main.ts"], { cwd });

  const { stdout } = await run("node", ["main.js", "--scripted-model", script], { cwd, env });
  assert.equal(stdout, "Hello.\ncompleted\n");
});
