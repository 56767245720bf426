export { benchmark, type BenchmarkOptions, type Speed } from "./benchmark.js";
export { cache } from "./cache.js";
export { type Completions, type Engine, load, type Stream } from "./engine.js";
export { DunlinError, type ErrorCode } from "./error.js";
export type * from "./openai.js";
export type * from "./types.js";
