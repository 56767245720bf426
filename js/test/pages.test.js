// Pages as their users meet them: the demo, the server's chat page, and the packed package in a Vite app.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { after, test } from "node:test";
import * as vite from "vite";
import { launch } from "./chromium.js";
import { Server } from "./server.js";
import { FULL, modelPath, MODELS, native } from "./support.js";

const PACKAGE = join(import.meta.dirname, "..");
const [site, models, browser] = await Promise.all([Server.start(PACKAGE), Server.start(MODELS), launch()]);
after(async () => {
  await browser.close();
  site.close();
  models.close();
});

const button = (page, name) => page.getByRole("button", { name, exact: true });

test("the demo loads, chats, stops, regenerates and plots, at phone width", { skip: !FULL }, async () => {
  const page = await browser.visit(`${site.url}/demo/`);
  await page.setViewportSize({ width: 360, height: 700 });
  const fits = async () =>
    assert.ok(await page.$$eval("html, main, .log", (nodes) => nodes.every((node) => node.scrollWidth <= 360)));
  await page.getByLabel("Model name or URL").fill(`${models.url}/absent.gguf`);
  await page.keyboard.press("Enter");
  assert.match(await page.getByRole("alert").textContent(), /no such file/);
  await fits();

  await page.locator("#files").setInputFiles(modelPath("small.gguf"));
  await page
    .getByRole("status")
    .getByText(/small\.gguf.*subgroup tier/)
    .waitFor();
  await page.keyboard.type("Hello");
  for (const ask of [() => page.keyboard.press("Enter"), () => button(page, "Regenerate").press("Enter")]) {
    await ask();
    await page.getByText(/tokens\/s(?!.*stopped)/).waitFor();
    await page.keyboard.press("Escape");
    await page.getByText(/stopped/).waitFor();
    assert.equal(await page.locator("article").count(), 2);
  }
  await fits();

  await button(page, "Benchmark").press("Enter");
  await button(page, "Run").press("Enter");
  await page.locator("#decode-plot strong").getByText(/\d/).first().waitFor();
  await button(page, "Stop").press("Enter");
  await button(page, "Run").waitFor();
  await fits();
  await page.close();
});

test("the server's page sends the history, shows markup as text, and reports errors", async () => {
  const markup = '<img src=x onerror="document.title=1"><b>é</b>';
  const asked = [];
  site.routes["/demo/v1/models"] = (response) => response.end('{"data":[{"id":"stand-in"}]}');
  site.routes["/demo/v1/chat/completions"] = async (response, request) => {
    asked.push((await json(request)).messages);
    if (asked.length > 1) return response.writeHead(400).end(JSON.stringify({ error: { message: markup } }));
    for (const content of markup.match(/.{1,7}/g))
      response.write(`data: ${JSON.stringify({ choices: [{ delta: { content } }] })}\n\n`);
    response.end("data: [DONE]\n\n");
  };
  const page = await browser.visit(`${site.url}/demo/server.html`);
  await page.getByText("stand-in").waitFor();
  for (const text of [markup, "More"]) {
    await page.getByLabel("Message").fill(text);
    await button(page, "Send").click();
    await button(page, "Regenerate").click({ trial: true });
  }
  assert.equal(await page.getByRole("alert").textContent(), markup);
  assert.equal(await page.getByText(markup, { exact: true }).count(), 3);
  assert.equal(await page.locator("main img, main b").count(), 0);
  assert.deepEqual(asked[1], [
    { role: "user", content: markup },
    { role: "assistant", content: markup },
    { role: "user", content: "More" },
  ]);
  await page.close();
});

test("the packed package generates text in a fresh Vite app", async (t) => {
  const root = mkdtempSync(join(tmpdir(), "dunlin-app-"));
  t.after(() => rmSync(root, { recursive: true }));
  const npm = (...words) => execFileSync("npm", [...words, "--silent"], { cwd: root, encoding: "utf8" }).trim();
  writeFileSync(join(root, "package.json"), '{"type":"module"}');
  npm("install", "--offline", `./${npm("pack", PACKAGE)}`);

  // The page that docs/browser.md starts with, on a small model and greedy.
  const guide = readFileSync(join(PACKAGE, "../docs/browser.md"), "utf8");
  const example = /```html\n(.*?)```/s.exec(guide)[1];
  const question = /content: "(.*?)"/.exec(example)[1];
  const app = example
    .replace(/"hf:.*?"/, JSON.stringify(`${models.url}/small.gguf`))
    .replace("worker: true", "worker: true, context: 64, chunk: 1")
    .replace("stream: true", "stream: true, temperature: 0, max_tokens: 8")
    .replace("</script>", 'document.title = "done";</script>');
  writeFileSync(join(root, "index.html"), app.replace("./dist/index.js", "dunlin"));
  const expected = native("run", "small.gguf", ["-p", question, "-n", 8, "--tier", "baseline"]);

  const config = { root, logLevel: "error", server: { host: "127.0.0.1" }, preview: { host: "127.0.0.1" } };
  const servers = {
    "in development": async () => (await vite.createServer(config)).listen(),
    built: () => vite.build(config).then(() => vite.preview(config)),
  };
  for (const [name, start] of Object.entries(servers))
    await t.test(name, { skip: name !== "built" && !FULL }, async (t) => {
      const server = await start();
      t.after(() => server.close());
      const page = await browser.visit(server.resolvedUrls.local[0]);
      await page.waitForFunction('document.title === "done"');
      assert.equal(await page.locator("#reply").textContent(), expected);
      await page.close();
    });
});
