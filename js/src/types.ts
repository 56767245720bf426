export type Tier = "matrix" | "subgroup" | "baseline";
export type CacheType = "f16" | "q8_0" | "q4_0" | "int8" | "turbo4";

/**
 * - The URL of a GGUF file (any part of a split one), or of a Hugging Face folder, which ends in "/".
 * - "hf:owner/name" or "hf:owner/name:QUANT".
 * - A GGUF File or Blob, or all the Files of a split GGUF or a folder.
 * - In Node and Deno, the path of a file or a folder.
 */
export type ModelSource = string | URL | Blob | readonly File[];

/** As in `dunlin_engine_options` of the C API. */
export interface EngineOptions {
  /** Default: the best that the adapter has. */
  tier?: Tier;
  /** Quantizes float weights while loading. */
  quant?: "q4_0" | "q8_0";
  /** The KV cache's type, or "KEYS,VALUES". Default: "f16". */
  kv?: CacheType | `${CacheType},${CacheType}`;
  /** Tokens in the KV cache, for all requests. Default: 4096, or less if the model was trained for less. */
  context?: number;
  /** Most tokens in one step. Default: what suits the adapter. */
  chunk?: number;
  /** Requests that run together; others wait. Default: 1. */
  sequences?: number;
  /** Speculates from n-grams of the prompt and the reply. It changes no reply. */
  lookup?: boolean;
}

export interface DownloadOptions {
  /** Keeps downloads in the origin's file storage, where there is one. Default: true. */
  cache?: boolean;
  /** Sent with every download, such as `Authorization` for a gated model. */
  headers?: Record<string, string>;
  /** Where "hf:" names are looked up. Default: "https://huggingface.co". */
  hub?: string;
}

/** What `requestAdapter` is called on: `navigator.gpu`, or what `create` of Node's `webgpu` package returns. */
export interface WebGPU {
  requestAdapter(): Promise<unknown>;
}

export interface LoadOptions extends EngineOptions, DownloadOptions {
  /** Runs everything in a worker of its own. */
  worker?: boolean;
  /** Default: `navigator.gpu`. It cannot be passed to a worker. */
  gpu?: WebGPU;
  /** Default: "high-performance". */
  powerPreference?: "high-performance" | "low-power";
  onProgress?: (progress: Progress) => void;
  /** Stops the load. It has no effect on the engine afterwards. */
  signal?: AbortSignal;
}

/** In bytes. `total` is zero until the model's header has been read; the last report has `done` equal to it. */
export interface Progress {
  /** Weights on the GPU. */
  done: number;
  total: number;
  /** What has come over the network in this load. */
  downloaded: number;
}

export interface EngineInfo {
  /** The model's name, as replies give it. */
  model: string;
  architecture: string;
  parameters: number;
  vocabulary: number;
  hasTokenizer: boolean;
  hasChatTemplate: boolean;
  /** `software`: it runs on the CPU, slowly. */
  adapter: { name: string; software: boolean };
  tier: Tier;
  context: number;
  chunk: number;
  /** In bytes: three kinds of GPU memory, and the most that WebAssembly held while loading. */
  memory: { weights: number; cache: number; scratch: number; wasm: number };
  /** Lines for the user: why the tier is lower than the adapter's, or why the download was not kept. */
  notices: string[];
}

export interface RequestOptions {
  /** Cancels the request, which rejects with the signal's reason. */
  signal?: AbortSignal;
}

export interface TokenizeOptions {
  /** Starts with the beginning-of-sequence token, if the model uses one. */
  bos?: boolean;
  /** Reads text such as "<|im_end|>" as that control token: never for text from others. */
  control?: boolean;
}

export interface GenerateOptions extends RequestOptions {
  /** Default: until the model stops or the context is full. */
  maxTokens?: number;
  /** Goes on past the model's stop tokens. */
  ignoreEos?: boolean;
}

export interface Token {
  id: number;
  /** Whole characters, so often empty. */
  text: string;
  /** Set on the last token. */
  finish: "stop" | "length" | "context" | null;
  /** Tokens of the prompt that were found in the KV cache. */
  cached: number;
}

export interface CachedModel {
  /** The URL or "hf:" name that was loaded. */
  model: string;
  /** In bytes: all of its files, and how much of them is stored. */
  size: number;
  stored: number;
}
