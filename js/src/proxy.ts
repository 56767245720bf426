// A session in a worker, as the page sees it. worker.ts is the other side.
import { DunlinError, type ErrorCode } from "./error.js";
import { disposed, type Emit, type Runner, type Task } from "./session.js";

/** Without a task, it cancels the one of that id. */
export interface ToWorker {
  id: number;
  task?: Task;
}

/** Cloning would strip a DunlinError of its fields, so they go beside it. */
export type FromWorker =
  | { id: number; kind: "value" | "result"; value: unknown }
  | { id: number; kind: "error"; error: Error; code?: ErrorCode; param?: string };

interface Running {
  emit: Emit;
  resolve(value: unknown): void;
  reject(error: unknown): void;
}

export class WorkerProxy implements Runner {
  #worker: Worker;
  #running = new Map<number, Running>();
  #lastId = 0;
  #failure?: DunlinError;

  constructor() {
    if (typeof Worker === "undefined") throw new DunlinError("unsupported", "`worker` needs a browser or Deno");
    // Bundlers find the worker by exactly this form.
    this.#worker = new Worker(new URL("./worker.js", import.meta.url), { type: "module" });
    this.#worker.onmessage = ({ data }: MessageEvent<FromWorker>) => {
      const running = this.#running.get(data.id);
      if (data.kind === "error")
        running?.reject(data.code ? new DunlinError(data.code, data.error.message, data.param) : data.error);
      else if (data.kind === "result") running?.resolve(data.value);
      else running?.emit(data.value);
    };
    this.#worker.onerror = ({ message }) => {
      this.#end(new DunlinError("io", `the worker failed: ${message || "worker.js must come from the page's origin"}`));
    };
  }

  #end(failure: DunlinError): void {
    this.#failure ??= failure;
    this.#worker.terminate();
    for (const running of this.#running.values()) running.reject(failure);
  }

  async run(task: Task, emit: Emit, signal: AbortSignal): Promise<unknown> {
    signal.throwIfAborted();
    if (this.#failure) {
      if (task.kind === "dispose") return;
      throw this.#failure;
    }
    const id = ++this.#lastId;
    const cancel = () => {
      this.#worker.postMessage({ id } satisfies ToWorker);
      this.#running.get(id)?.reject(signal.reason);
    };
    signal.addEventListener("abort", cancel);
    try {
      return await new Promise((resolve, reject) => {
        this.#running.set(id, { emit, resolve, reject });
        this.#worker.postMessage({ id, task } satisfies ToWorker);
      });
    } finally {
      signal.removeEventListener("abort", cancel);
      this.#running.delete(id);
      if (task.kind === "dispose") this.#end(disposed());
    }
  }
}
