// What users hold: a model on a GPU, here or in a worker.
import { DunlinError } from "./error.js";
import type * as OpenAI from "./openai.js";
import { checkCount, checkOptions, checkSource } from "./options.js";
import { WorkerProxy } from "./proxy.js";
import { type Emit, type Endpoint, type Runner, Session, type Task } from "./session.js";
import type * as Types from "./types.js";

/** Leaving a `for await` over it cancels the request. */
export type Stream<T> = AsyncGenerator<T, void>;

export interface Completions<Request, Reply, Chunk> {
  create(body: Request & { stream: true }, options?: Types.RequestOptions): Promise<Stream<Chunk>>;
  create(body: Request & { stream?: false }, options?: Types.RequestOptions): Promise<Reply>;
  create(body: Request & { stream?: boolean }, options?: Types.RequestOptions): Promise<Reply | Stream<Chunk>>;
}

const unstoppable = () => new AbortController().signal;
const ignore = () => undefined;

/** Starts a task at once and queues what it emits. It resolves with the first value, so a refusal rejects it. */
async function stream<T>(runner: Runner, task: Task, signal = unstoppable()): Promise<Stream<T>> {
  const left = new AbortController();
  const queue: T[] = [];
  let wake: () => void = ignore;
  let ended = false;
  const emit: Emit = (value) => {
    queue.push(value as T);
    wake();
  };
  const outcome = runner.run(task, emit, AbortSignal.any([signal, left.signal]));
  void outcome.catch(ignore).then(() => {
    ended = true;
    wake();
  });
  async function more(): Promise<boolean> {
    while (!queue.length && !ended) await new Promise<void>((resolve) => (wake = resolve));
    signal.throwIfAborted();
    if (!queue.length) await outcome;
    return queue.length > 0;
  }
  async function* values(): Stream<T> {
    try {
      while (await more()) yield queue.shift() as T;
    } finally {
      left.abort();
    }
  }
  await more();
  return values();
}

export class Engine {
  #runner: Runner;

  /** Engines come from `load`. */
  private constructor(
    runner: Runner,
    readonly info: Types.EngineInfo,
  ) {
    this.#runner = runner;
  }

  /** Loads a model onto the GPU. */
  static load = async (model: Types.ModelSource, given: Types.LoadOptions = {}): Promise<Engine> => {
    checkOptions(given);
    const { worker, onProgress = ignore, signal = unstoppable(), ...options } = given;
    const task: Task = { kind: "load", source: checkSource(model), options };
    const runner = worker ? new WorkerProxy() : new Session();
    try {
      return new Engine(runner, (await runner.run(task, onProgress as Emit, signal)) as Types.EngineInfo);
    } catch (error) {
      await runner.run({ kind: "dispose" }, ignore, unstoppable());
      throw error;
    }
  };

  #endpoint(endpoint: Endpoint): unknown {
    return {
      create: async (body: { stream?: unknown } | undefined, { signal }: Types.RequestOptions = {}) => {
        const values = await stream(
          this.#runner,
          { kind: "call", endpoint, body: JSON.stringify(body ?? null) },
          signal,
        );
        return body?.stream ? values : (await values.next()).value;
      },
    };
  }

  readonly chat = {
    completions: this.#endpoint("chat") as Completions<
      OpenAI.ChatRequest,
      OpenAI.ChatCompletion,
      OpenAI.ChatCompletionChunk
    >,
  };

  readonly completions = this.#endpoint("completions") as Completions<
    OpenAI.CompletionRequest,
    OpenAI.Completion,
    OpenAI.CompletionChunk
  >;

  readonly embeddings = this.#endpoint("embeddings") as {
    create(body: OpenAI.EmbeddingRequest, options?: Types.RequestOptions): Promise<OpenAI.Embeddings>;
  };

  async tokenize(text: string, options: Types.TokenizeOptions = {}): Promise<number[]> {
    if (typeof text !== "string") throw new DunlinError("argument", "the text to tokenize must be a string");
    return (await this.#runner.run({ kind: "tokenize", text, options }, ignore, unstoppable())) as number[];
  }

  /** Continues token ids greedily. It needs no tokenizer. */
  async generate(prompt: Iterable<number>, options: Types.GenerateOptions = {}): Promise<Stream<Types.Token>> {
    const { maxTokens = 0, ignoreEos = false, signal } = options;
    const ids = Uint32Array.from(prompt, (id) => checkCount("a token id", id));
    const task: Task = { kind: "generate", ids, maxTokens: checkCount("maxTokens", maxTokens), ignoreEos };
    return stream(this.#runner, task, signal);
  }

  /** Gives back the GPU's memory and the worker. Requests that still run, and later ones, reject with "disposed". */
  async dispose(): Promise<void> {
    await this.#runner.run({ kind: "dispose" }, ignore, unstoppable());
  }
}

export const { load } = Engine;
