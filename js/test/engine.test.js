// The package on small models, in Node on Dawn and in Deno on wgpu.
import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { test } from "node:test";
import { gzipSync } from "node:zlib";
import { benchmark, DunlinError, load } from "../dist/index.js";
import { FULL, modelPath, native, nativeIds, PROMPT, REPLY_TOKENS } from "./support.js";

const deno = "Deno" in globalThis;
const dawn = deno ? undefined : await import("webgpu");
const gpu = dawn?.create([]) ?? navigator.gpu;
const expected = nativeIds("--tier", "baseline");
const question = { messages: [{ role: "user", content: "The quick brown fox" }], temperature: 0, max_tokens: 8 };

const open = (model, options) =>
  load(typeof model === "string" ? modelPath(model) : model, { gpu, context: 256, ...options });

async function using(model, options, use) {
  const engine = await open(model, options);
  try {
    return await use(engine);
  } finally {
    await engine.dispose();
  }
}

async function collect(stream) {
  const values = [];
  for await (const value of await stream) values.push(value);
  return values;
}

const ids = async (engine) => (await collect(engine.generate(PROMPT, { maxTokens: REPLY_TOKENS }))).map(({ id }) => id);
const endless = (engine, signal) => engine.generate([1, 2, 3], { ignoreEos: true, signal });

const rejects = (promise, code, message) =>
  assert.rejects(promise, (error) => {
    assert.ok(error instanceof DunlinError, error.stack);
    assert.equal(error.code, code, error.message);
    assert.match(error.message, message);
    return true;
  });

/** A WebGPU whose devices pass through `change`. */
function tampered(change, real = gpu) {
  return {
    wgslLanguageFeatures: real.wgslLanguageFeatures,
    async requestAdapter() {
      const adapter = await real.requestAdapter();
      const { info, features, limits } = adapter;
      const requestDevice = async (descriptor) => {
        const device = await adapter.requestDevice(descriptor);
        change(device);
        return device;
      };
      return { info, features, limits, requestDevice };
    },
  };
}

test("all that runs is at most 450 kB gzipped", (t) => {
  const dist = new URL("../dist/", import.meta.url);
  const files = readdirSync(dist).filter((name) => /\.(js|wasm)$/.test(name));
  const size = files.reduce((sum, name) => sum + gzipSync(readFileSync(new URL(name, dist))).length, 0);
  t.diagnostic(`${size} bytes`);
  assert.ok(files.includes("dunlin.wasm") && size <= 450_000, `${size} bytes`);
});

test("one engine", async (t) => {
  const reports = [];
  const tier = deno ? "baseline" : "subgroup";
  const engine = await open("small.gguf", { tier, onProgress: (report) => reports.push(report) });
  t.after(() => engine.dispose());

  await t.test("describes itself and its progress", () => {
    assert.deepEqual([engine.info.model, engine.info.tier, engine.info.context], ["small.gguf", tier, 256]);
    assert.equal(reports.at(-1).done, reports.at(-1).total);
    assert.ok(reports.length > 2 && reports.every(({ done }, i) => !i || done > reports[i - 1].done));
  });

  await t.test("generates the ids of the native build", async () => {
    assert.equal(expected.length, REPLY_TOKENS);
    assert.deepEqual(await ids(engine), expected);
  });

  await t.test("tokenizes as the tokenizers library does", async () => {
    for (const [text, tokens] of JSON.parse(readFileSync(modelPath("tokens.json"), "utf8")))
      assert.deepEqual(await engine.tokenize(text), tokens, JSON.stringify(text));
    assert.equal((await engine.tokenize("<|im_end|>", { control: true })).length, 1);
    assert.ok((await engine.tokenize("<|im_end|>")).length > 1);
  });

  await t.test("chats and completes as the native build does, whole and streamed", async () => {
    const options = ["-p", question.messages[0].content, "-n", 8, "--tier", "baseline"];
    const reply = await engine.chat.completions.create(question);
    assert.equal(reply.choices[0].message.content, native("run", "small.gguf", options));
    assert.deepEqual([reply.model, reply.usage.completion_tokens], ["small.gguf", 8]);
    const chunks = await collect(engine.chat.completions.create({ ...question, stream: true }));
    assert.equal(
      chunks.map(({ choices }) => choices[0].delta.content ?? "").join(""),
      reply.choices[0].message.content,
    );
    const completion = await engine.completions.create({ prompt: options[1], temperature: 0, max_tokens: 8 });
    assert.equal(completion.choices[0].text, native("run", "small.gguf", [...options, "--raw"]));
  });

  await t.test("refuses bad requests by name, before any chunk", async () => {
    const long = { messages: [{ role: "user", content: "fox ".repeat(400) }], stream: true };
    await rejects(engine.chat.completions.create(long), "context", /\d+ tokens.* 256/);
    await rejects(engine.chat.completions.create({ ...question, temperature: "hot" }), "argument", /temperature/);
    await rejects(engine.generate([1e6]), "argument", /1000000 is outside the vocabulary/);
    await rejects(engine.generate([-1]), "argument", /token id is -1/);
  });

  await t.test("serves requests that wait for one another", async () => {
    assert.deepEqual(await Promise.all([ids(engine), ids(engine), ids(engine)]), [expected, expected, expected]);
  });

  await t.test("is whole after an abort, and after a stream that was left", async () => {
    const controller = new AbortController();
    const stream = await endless(engine, controller.signal);
    const waiting = ids(engine);
    controller.abort(new Error("enough"));
    await assert.rejects(collect(stream), /enough/);
    assert.deepEqual(await waiting, expected);
    for await (const token of await endless(engine)) if (!token.finish) break;
    assert.deepEqual(await ids(engine), expected);
  });

  await t.test("measures its speed", { skip: deno }, async () => {
    const { min, median, max } = await benchmark(engine, { prompt: 8, decode: 4, repetitions: 2 });
    assert.ok(0 < min && min <= median && median <= max && max < Infinity);
    await rejects(benchmark(engine, { prompt: 250, decode: 7 }), "context", /257/);
  });

  await t.test("rejects running and later requests once disposed", async () => {
    const stream = await endless(engine);
    await engine.dispose();
    await rejects(collect(stream), "disposed", /disposed/);
    await rejects(engine.tokenize("a"), "disposed", /disposed/);
  });
});

const file = (name) => new File([readFileSync(modelPath(name))], name);
const sources = {
  "a Blob": () => new Blob([file("small.gguf")]),
  "the Files of a split GGUF": () => [3, 1, 4, 2].map((part) => file(`split-0000${part}-of-00004.gguf`)),
  "a Hugging Face folder": () => "folder",
  "a file with tensors past 4 GB": () => "spread.gguf",
};
for (const [name, source] of Object.entries(sources))
  test(`loads ${name}`, { skip: deno && !FULL }, async () => {
    assert.deepEqual(await using(source(), {}, ids), expected);
  });

const families = Object.entries(JSON.parse(readFileSync(modelPath("families.json"), "utf8")));
for (const [i, [name, [prompt, reply]]] of families.entries())
  test(`replies as transformers does with ${name}`, { skip: i > 0 && !FULL }, async () => {
    const generate = (engine) => collect(engine.generate(prompt, { maxTokens: reply.length, ignoreEos: true }));
    const tokens = await using(name, { tier: "baseline", chunk: 16 }, generate);
    assert.deepEqual(
      tokens.map(({ id }) => id),
      reply,
    );
  });

test("takes the engine's options", { skip: deno && !FULL }, async () => {
  const options = { tier: "baseline", quant: "q8_0", kv: "q8_0", chunk: 4, lookup: true };
  await using("small.gguf", options, async (engine) => {
    const reference = nativeIds("--quant", "q8_0", "--kv", "q8_0", "--chunk", 4, "--tier", "baseline");
    assert.deepEqual(await ids(engine), reference);
    assert.equal(engine.info.chunk, 4);
    assert.ok(engine.info.memory.weights < 0.7 * file("ids.gguf").size);
  });
});

test("runs in Deno's worker", { skip: !deno }, async () => {
  assert.deepEqual(await using("small.gguf", { gpu: undefined, worker: true }, ids), expected);
});

test("wasm memory stays under 256 MB for 4.6 GB of weights", { skip: deno || !FULL }, async (t) => {
  const { memory } = await using("huge.gguf", {}, ({ info }) => info);
  t.diagnostic(`${memory.wasm} bytes`);
  assert.ok(memory.weights > 2 ** 32 && memory.wasm < 256e6);
});

test("a load that cannot work says why", async () => {
  await rejects(open("absent.gguf"), "io", /absent\.gguf: no such file/);
  await rejects(open(new Blob(["<!doctype html>"])), "format", /HTML page/);
  await rejects(open(file("small.gguf").slice(0, 300_000)), "format", /cut short/);
  const genai = JSON.stringify({ model: { decoder: { filename: "model.onnx" } } });
  const exported = [new File([genai], "genai_config.json"), new File([], "model.onnx")];
  await rejects(open(exported), "unsupported", /reads no ONNX exports/);
  await rejects(open(7), "argument", /a model is/);
  await rejects(open("small.gguf", { contxt: 5 }), "argument", /unknown option "contxt"/);
  await rejects(open("small.gguf", { context: 1.5 }), "argument", /context is 1.5/);
  await rejects(open("small.gguf", { context: 513 }), "argument", /513.*512/);
  await rejects(open("small.gguf", { kv: "f16,q3" }), "argument", /"q3"/);
  await rejects(open("small.gguf", { sequences: 1000 }), "argument", /1000 sequences/);
  await rejects(open("small.gguf", { tier: "best" }), "argument", /unknown tier "best"/);
  await rejects(open("small.gguf", { tier: "matrix" }), "unsupported", /lacks the matrix tier/);
  await rejects(open("small.gguf", { gpu: { requestAdapter: async () => null } }), "no-webgpu", /found no GPU/);
  if (!deno) await rejects(open("small.gguf", { gpu: undefined }), "no-webgpu", /`gpu` option/);
});

test("a load can be aborted", async () => {
  const controller = new AbortController();
  const onProgress = ({ done }) => done && controller.abort();
  await assert.rejects(open("small.gguf", { signal: controller.signal, onProgress }), { name: "AbortError" });
});

test("a lost device rejects its requests", async () => {
  let device;
  await using("small.gguf", { gpu: tampered((opened) => (device = opened)) }, async (engine) => {
    const stream = await endless(engine);
    device.destroy();
    await rejects(collect(stream), "device-lost", /Load the model again/);
    await rejects(ids(engine), "device-lost", /Load the model again/);
  });
});

const breakShaders = (which) => (device) => {
  const create = device.createShaderModule.bind(device);
  device.createShaderModule = ({ label, code }) =>
    create({ label, code: which.test(code) ? `${code} nonsense` : code });
};

test("a shader that does not compile fails the load", async () => {
  await rejects(open("small.gguf", { gpu: tampered(breakShaders(/main/)) }), "gpu", /nonsense|unexpected/);
});

test("a matrix tier that does not compile gives way to the subgroup tier", { skip: deno || !FULL }, async () => {
  const unsafe = dawn.create(["enable-dawn-features=allow_unsafe_apis,use_vulkan_memory_model"]);
  assert.deepEqual(await using("small.gguf", { gpu: unsafe, tier: "matrix" }, ids), expected);
  await using("small.gguf", { gpu: tampered(breakShaders(/subgroup_matrix/), unsafe) }, async (engine) => {
    assert.equal(engine.info.tier, "subgroup");
    assert.match(engine.info.notices.join(), /matrix tier failed/);
    assert.deepEqual(await ids(engine), expected);
  });
});

test("too little GPU memory says what to change", async () => {
  // No size that passes validation is sure to fail, so the device's answer is stood in for.
  const full = tampered((device) => {
    const filters = [];
    device.pushErrorScope = (filter) => filters.push(filter);
    device.popErrorScope = async () => ({ message: filters.pop() === "out-of-memory" ? "no room" : "invalid buffer" });
  });
  await rejects(open("small.gguf", { gpu: full }), "memory", /no room.*smaller model/);
});
