// `dunlin bench` through the JavaScript package, in Node with the `webgpu` package.
import { setTimeout as sleep } from "node:timers/promises";
import { parseArgs } from "node:util";
import { create, globals } from "webgpu";
import { benchmark, load } from "./dist/index.js";

const USAGE = `usage: node bench.js MODEL [OPTIONS]
  -p N,N       prompts of N tokens, or none (512)
  -d N,N       decode after N cached tokens, or none (0)
  -n N         tokens timed in a decode test (128)
  -r N         timed runs of each test (5)
  --tier TIER  matrix, subgroup or baseline (the best that a stock browser would get)
  --kv TYPE    of the KV cache (f16)
  --delay MS   holds every readback back by this long, as Firefox does by up to 100 ms`;

/** The toggles that let Dawn offer subgroup matrices, and f16 on NVIDIA. Its checks stay on. */
const MATRIX_TOGGLES = "enable-dawn-features=allow_unsafe_apis,use_vulkan_memory_model,vulkan_enable_f16_on_nvidia";

function count(text) {
  if (!/^\d+$/.test(text)) throw new Error(`"${text}" is not a whole number`);
  return Number(text);
}

const counts = (text) => (text === "none" ? [] : text.split(",").map(count));

function delayReadbacks(milliseconds) {
  const { mapAsync } = globals.GPUBuffer.prototype;
  globals.GPUBuffer.prototype.mapAsync = async function (...args) {
    await mapAsync.apply(this, args);
    await sleep(milliseconds);
  };
}

async function main() {
  const text = (value) => ({ type: "string", default: value });
  const options = {
    p: text("512"),
    d: text("0"),
    n: text("128"),
    r: text("5"),
    tier: text(),
    kv: text(),
    delay: text("0"),
  };
  const { values, positionals } = parseArgs({ options, allowPositionals: true });
  if (positionals.length !== 1) throw new Error(USAGE);
  const tests = [
    ...counts(values.p).map((size) => ({ name: `p${size}`, prompt: size, decode: 0 })),
    ...counts(values.d).map((depth) => ({ name: `d${depth}`, prompt: depth || 1, decode: count(values.n) })),
  ];
  if (count(values.delay)) delayReadbacks(count(values.delay));

  const { tier, kv } = values;
  const context = Math.max(0, ...tests.map(({ prompt, decode }) => prompt + decode + 1));
  const engine = await load(positionals[0], {
    gpu: create(tier === "matrix" ? [MATRIX_TOGGLES] : []),
    tier,
    kv,
    context,
  });
  const { info } = engine;
  console.error(
    `[${info.adapter.name}, ${info.tier} tier, steps of up to ${info.chunk} tokens, ${Math.round(info.memory.wasm / 1e6)} MB of wasm memory]`,
  );
  const row = (name, ...cells) => console.log(name.padEnd(8), ...cells.map((cell) => cell.padStart(11)));
  row("test", "tokens/s", "min", "max");
  for (const { name, prompt, decode } of tests) {
    const { median, min, max } = await benchmark(engine, { prompt, decode, repetitions: count(values.r) });
    row(name, ...[median, min, max].map((rate) => rate.toFixed(1)));
  }
  await engine.dispose();
}

try {
  await main();
} catch (error) {
  console.error(error.message);
  process.exit(1);
}
