// Prompt and decode speed, measured as `dunlin bench` does.
import type { Engine } from "./engine.js";
import { DunlinError } from "./error.js";
import type { RequestOptions } from "./types.js";

/** A GPU idles at a low clock, and takes this long to leave it. */
const WARM_UP_MS = 700;

export interface BenchmarkOptions extends RequestOptions {
  /** Tokens in the prompt. */
  prompt: number;
  /** Tokens to time after the first, with the prompt in the cache. Without any, the prompt is timed, none of it cached. */
  decode?: number;
  /** Default: 5. */
  repetitions?: number;
}

/** In tokens/s. */
export interface Speed {
  median: number;
  min: number;
  max: number;
}

export async function benchmark(engine: Engine, options: BenchmarkOptions): Promise<Speed> {
  const { prompt, decode = 0, repetitions = 5, signal } = options;
  const { vocabulary, context } = engine.info;
  if (prompt + decode > context)
    throw new DunlinError("context", `the test takes ${prompt + decode} tokens, but the context holds ${context}`);
  const randomIds = () => Array.from({ length: prompt }, () => Math.floor(Math.random() * vocabulary));
  const cachedIds = randomIds();

  async function once(): Promise<number> {
    const ids = decode ? cachedIds : randomIds();
    const asked = performance.now();
    const tokens = await engine.generate(ids, { maxTokens: decode + 1, ignoreEos: true, signal });
    const first = performance.now();
    let cached = 0;
    for await (const token of tokens) cached = token.cached;
    return 1000 * (decode ? decode / (performance.now() - first) : (prompt - cached) / (first - asked));
  }

  for (const start = performance.now(); performance.now() - start < WARM_UP_MS;) await once();
  const rates: number[] = [];
  do rates.push(await once());
  while (rates.length < repetitions);
  const middle = rates.sort((a, b) => a - b).slice((rates.length - 1) >> 1, (rates.length >> 1) + 1);
  return { median: middle.reduce((a, b) => a + b) / middle.length, min: Math.min(...rates), max: Math.max(...rates) };
}
