// An engine as tasks whose inputs and results can cross to a worker.
import { utf8, type Work } from "./core.js";
import { DunlinError, statusError } from "./error.js";
import { entropy, type Loaded, loadModel, type Source } from "./loader.js";
import type { EngineInfo, LoadOptions, TokenizeOptions } from "./types.js";

/** In the order of `dunlin_endpoint`. */
const ENDPOINTS = ["chat", "completions", "embeddings"] as const;
export type Endpoint = (typeof ENDPOINTS)[number];

export type Task =
  | { kind: "load"; source: Source; options: LoadOptions }
  | { kind: "call"; endpoint: Endpoint; body: string }
  | { kind: "generate"; ids: Uint32Array; maxTokens: number; ignoreEos: boolean }
  | { kind: "tokenize"; text: string; options: TokenizeOptions }
  | { kind: "dispose" };

/** Takes what a task yields on its way: progress, chunks or tokens. */
export type Emit = (value: unknown) => void;

export interface Runner {
  run(task: Task, emit: Emit, signal: AbortSignal): Promise<unknown>;
}

/** See src/web/calls.c. */
type Polled =
  | { status?: undefined; value?: unknown; last: boolean }
  | { status: number; value: { error: { message: string; param: string | null } } }
  | null;

export const disposed = () => new DunlinError("disposed", "the engine has been disposed");

/** Emits the values of some open work until it ends, and closes it. */
async function drain({ core, device }: Loaded, work: Work, handle: number, emit: Emit, signal: AbortSignal) {
  signal.addEventListener("abort", device.wake);
  try {
    for (;;) {
      signal.throwIfAborted();
      device.check();
      const polled = core.ask(`${work}Poll`, handle) as Polled;
      if (!polled) {
        await device.changed();
        continue;
      }
      if (polled.status !== undefined)
        throw statusError(polled.status, polled.value.error.message, polled.value.error.param ?? undefined);
      if (polled.value) emit(polled.value);
      if (polled.last) return;
    }
  } finally {
    signal.removeEventListener("abort", device.wake);
    core.tell(`${work}Close`, handle);
    device.wake(); // work that waited for this one's place can start
  }
}

export class Session implements Runner {
  #loaded?: Loaded;

  async run(task: Task, emit: Emit, signal: AbortSignal): Promise<EngineInfo | number[] | undefined> {
    signal.throwIfAborted();
    if (task.kind === "load") return (this.#loaded = await loadModel(task.source, task.options, emit, signal)).info;
    const loaded = this.#loaded;
    if (task.kind === "dispose") {
      loaded?.device.close(disposed());
      this.#loaded = undefined;
      return;
    }
    if (!loaded) throw disposed();
    const { core, device, info } = loaded;
    if (task.kind === "tokenize")
      return core.ask("tokenize", utf8(task.text), !!task.options.bos, !!task.options.control) as number[];

    device.check();
    if (task.kind === "call") {
      const endpoint = ENDPOINTS.indexOf(task.endpoint);
      const call = core.ask("callOpen", endpoint, utf8(task.body), info.model, Date.now() / 1000, entropy());
      await drain(loaded, "call", call as number, emit, signal);
    } else {
      const request = core.ask("requestOpen", new Uint8Array(task.ids.buffer), task.maxTokens, task.ignoreEos);
      await drain(loaded, "request", request as number, emit, signal);
    }
  }
}
