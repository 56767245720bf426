// The package in Chromium: the real model, downloads and the cache.
/* global upload, cache, load */
import assert from "node:assert/strict";
import { readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { after, afterEach, beforeEach, test } from "node:test";
import { launch } from "./chromium.js";
import { Server } from "./server.js";
import { modelPath, MODELS, native } from "./support.js";

const BLOCK = 8 << 20;
const SIZE = statSync(modelPath("padded.gguf")).size;

const site = await Server.start(join(import.meta.dirname, ".."));
const browser = await launch();
const page = await browser.visit(`${site.url}/test/page.html`);
after(() => browser.close().finally(() => site.close()));

let models; // another origin
beforeEach(async () => (models = await Server.start(MODELS)));
afterEach(async () => {
  models.close();
  await page.evaluate(() => cache.clear());
});

const stored = () => page.evaluate(() => cache.list());
const run = (name, options) =>
  page.evaluate((args) => upload(...args), [name.startsWith("hf:") ? name : `${models.url}/${name}`, options]);

/** The checksum of a load from these files, which involves no download and no cache. */
async function fromDisk(names) {
  await page.locator("input").setInputFiles(names.map(modelPath));
  const { checksum } = await page.locator("input").evaluate((input) => upload([...input.files]));
  assert.ok(checksum);
  return checksum;
}

async function works(name, options, files = [name]) {
  const result = await run(name, options);
  assert.equal(result.checksum, await fromDisk(files), result.message);
  return result;
}

async function fails(name, options, code, message) {
  const result = await run(name, options);
  assert.deepEqual([result.typed, result.code], [true, code], result.message);
  assert.match(result.message, message);
}

test("the real model, with f16 keys and q4_0 values, from the cache with its server off", async () => {
  const [system, question, kv, limit] = ["Be brief.", "What is the capital of France?", "f16,q4_0", 7];
  assert.equal((await run("real.gguf")).downloaded, statSync(modelPath("real.gguf")).size);
  models.close();
  await page.reload();

  const messages = [
    { role: "system", content: system },
    { role: "user", content: question },
  ];
  const { cancelled, reply } = await page.evaluate(
    async ([url, kv, body]) => {
      const engine = await load(url, { kv, context: 64, chunk: 1, worker: true }); // the fewest kernels
      const controller = new AbortController();
      let cancelled;
      try {
        const stream = await engine.chat.completions.create({ ...body, stream: true }, controller);
        for await (const { choices } of stream) if (choices[0].delta.content) controller.abort();
      } catch (error) {
        cancelled = error.name;
      }
      const reply = await engine.chat.completions.create(body);
      await engine.dispose();
      return { cancelled, reply };
    },
    [`${models.url}/real.gguf`, kv, { messages, temperature: 0, max_tokens: limit }],
  );
  const options = ["--system", system, "-p", question, "-n", limit, "--kv", kv, "--chunk", 1, "--tier", "subgroup"];
  const text = native("run", "real.gguf", options);
  assert.match(text, /Paris/);
  assert.deepEqual([cancelled, reply.choices[0].message.content], ["AbortError", text]);
  assert.equal(reply.usage.completion_tokens, limit);
});

test("a cut download keeps its whole blocks, and the next load resumes", async () => {
  models.cutAt = 2 * BLOCK + 1000;
  await fails("padded.gguf", {}, "io", /broke off.*resume/);
  assert.deepEqual(await stored(), [{ model: `${models.url}/padded.gguf`, size: SIZE, stored: 2 * BLOCK }]);
  models.cutAt = Infinity;
  assert.equal((await works("padded.gguf")).downloaded, SIZE - 2 * BLOCK);
  assert.equal((await stored())[0].stored, SIZE);
  await page.evaluate((model) => cache.delete(model), `${models.url}/padded.gguf`);
  assert.deepEqual(await stored(), []);
});

test("connections that keep breaking go on from where they broke", async () => {
  models.cutAfter = 3 << 20;
  assert.equal((await works("padded.gguf", { cache: false })).downloaded, SIZE);
  assert.deepEqual(await stored(), []);
});

test("a page in the model's place spares the stored copy, and a new version replaces it", async () => {
  await works("small.gguf");
  const before = await stored();
  models.routes["/small.gguf"] = (response) => response.end("<html>Log in to use this network</html>");
  await fails("small.gguf", {}, "format", /HTML page/);
  models.routes = {};
  assert.equal((await works("small.gguf")).downloaded, 0);
  models.version = '"2"';
  assert.equal((await works("small.gguf")).downloaded, before[0].size);
  assert.deepEqual(await stored(), before);
});

test("a file that changes during its download is refused", async () => {
  models.onRange = () => (models.version = '"2"');
  await fails("padded.gguf", {}, "io", /changed on the server/);
  assert.deepEqual(await stored(), []);
});

test("a server without ranges serves, and is cached", async () => {
  models.ranges = false;
  assert.equal((await works("padded.gguf")).downloaded, SIZE);
  assert.equal((await works("padded.gguf")).downloaded, 0);
});

test("with too little quota it runs, and says so", async () => {
  const session = await page.context().newCDPSession(page);
  await session.send("Storage.overrideQuotaForOrigin", { origin: site.url, quotaSize: 1.5 * BLOCK });
  try {
    assert.match((await works("padded.gguf")).notices.join(), /not kept.*quota/i);
    assert.ok((await stored())[0].stored <= BLOCK);
  } finally {
    await session.send("Storage.overrideQuotaForOrigin", { origin: site.url });
  }
});

test("an hf: name picks its file, and loads again with the hub off", async () => {
  const parts = [1, 2, 3, 4].map((part) => `split-0000${part}-of-00004.gguf`);
  const siblings = ["README.md", "padded.gguf", ...parts].map((rfilename) => ({ rfilename }));
  models.routes["/api/models/owner/name"] = (response) => response.end(JSON.stringify({ siblings }));
  const options = { hub: models.url };
  await fails("hf:owner/name:Q8_0", options, "argument", /name one of padded, split/);
  await fails("hf:owner/other", options, "io", /does not have/);
  await fails("hf:../name", options, "argument", /hf:owner\/name/);
  await works("hf:owner/name:split", options, parts);
  models.close();
  await works("hf:owner/name:split", options, parts);
});

test("a folder loads again with its server off; a file that was never stored does not", async () => {
  const files = readdirSync(modelPath("folder")).map((name) => `folder/${name}`);
  await fails("absent.gguf", {}, "io", /absent\.gguf: no such file/);
  await works("folder/", {}, files);
  models.close();
  await works("folder/", {}, files);
  await fails("small.gguf", {}, "io", /Check the connection/);
});

test("errors keep their type through a worker", () => fails("absent.gguf", { worker: true }, "io", /no such file/));
