// Checks the types of what callers pass. The core checks the values.
import { DunlinError } from "./error.js";
import type { Source } from "./loader.js";
import type { LoadOptions, ModelSource } from "./types.js";

const OPTION_TYPES: Record<keyof LoadOptions, "string" | "count" | "boolean" | "object" | "function"> = {
  tier: "string",
  quant: "string",
  kv: "string",
  context: "count",
  chunk: "count",
  sequences: "count",
  lookup: "boolean",
  cache: "boolean",
  headers: "object",
  hub: "string",
  worker: "boolean",
  gpu: "object",
  powerPreference: "string",
  onProgress: "function",
  signal: "object",
};

const wrong = (message: string) => new DunlinError("argument", message);

export function checkCount(name: string, value: unknown): number {
  if (typeof value === "number" && value >>> 0 === value) return value;
  throw wrong(`${name} is ${String(value)}, but must be a whole number from 0 to ${2 ** 32 - 1}`);
}

export function checkOptions(options: LoadOptions): void {
  for (const [name, value] of Object.entries(options)) {
    if (!Object.hasOwn(OPTION_TYPES, name))
      throw wrong(`unknown option "${name}": use ${Object.keys(OPTION_TYPES).join(", ")}`);
    const type = OPTION_TYPES[name as keyof LoadOptions];
    if (value === undefined) continue;
    if (type === "count") checkCount(name, value);
    else if (typeof value !== type) throw wrong(`${name} must be of type ${type}, not ${typeof value}`);
  }
  if (options.worker && options.gpu) throw wrong("`gpu` cannot be passed to a worker");
}

/** A URL is made absolute here, since a worker has another base. */
export function checkSource(source: ModelSource): Source {
  if (source instanceof Blob) return [source];
  if (source instanceof URL) return source.href;
  if (Array.isArray(source) && source.length && source.every((file) => file instanceof Blob)) return source;
  if (typeof source !== "string" || !source) throw wrong("a model is a URL, an hf: name, a Blob or an array of Files");
  const { document, location } = globalThis as Partial<typeof globalThis>;
  const base = document?.baseURI ?? location?.href;
  if (source.startsWith("hf:") || !(base || /^https?:/.test(source))) return source;
  if (!URL.canParse(source, base)) throw wrong(`"${source}" is not a URL`);
  return new URL(source, base).href;
}
