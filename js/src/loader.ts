// Opens a model and a device, and streams the weights from one to the other.
import { openDevice } from "./adapter.js";
import { Shelf } from "./cache.js";
import { Core } from "./core.js";
import { Device } from "./device.js";
import { Downloads } from "./download.js";
import { DunlinError } from "./error.js";
import { blobFolder, type Folder, type ModelFile } from "./files.js";
import { localFolder } from "./local.js";
import { hubFolder, urlFolder } from "./remote.js";
import type { EngineInfo, LoadOptions, Progress } from "./types.js";

/** How far reading runs ahead of the upload, and how far the upload runs ahead of the GPU. */
const WINDOW_BYTES = 48 << 20;

interface Range {
  file: number;
  offset: number;
  size: number;
}

/** A name, whose URL is absolute; or the files themselves. */
export type Source = string | readonly Blob[];

export interface Loaded {
  core: Core;
  device: Device;
  info: EngineInfo;
  /** Node's `webgpu` package tears down when this is collected. */
  gpu: GPU;
}

/** 53 random bits. */
export const entropy = () => Math.floor(Math.random() * 2 ** 53);

/** One try at a load. */
class Load {
  readonly core = new Core();
  readonly device = new Device(this.core);
  #options: LoadOptions;
  #signal: AbortSignal;
  #report: (progress: Progress) => void;
  #progress = { done: 0, total: 0, downloaded: 0 };
  #files: (ModelFile | undefined)[] = [];
  #shelf?: Shelf;
  #downloads?: Downloads;
  tier?: string;

  constructor(options: LoadOptions, report: (progress: Progress) => void, signal: AbortSignal) {
    this.#options = options;
    this.#report = report;
    this.#signal = signal;
    signal.addEventListener("abort", this.device.wake);
  }

  async run(source: Source): Promise<Loaded> {
    const { core, device } = this;
    await core.start(device.imports);
    // The device comes first, so that a browser without one learns of it before any download.
    const { gpu, tier, adapter, ...opened } = await openDevice(core, this.#options);
    device.attach(opened.device);
    const folder = await this.#locate(source);
    await this.#openModel(folder);
    await this.#downloads?.accept();

    this.tier = tier;
    const { quant, kv, context, chunk, sequences, lookup } = this.#options;
    const options = JSON.stringify({ quant, kv, context, chunk, sequences, lookup, entropy: entropy() });
    const info = await device.checked(() => core.ask("create", options) as EngineInfo);
    await this.#upload(core.ask("pieces") as Range[]);
    await this.#until("loaded");

    const failure = this.#shelf?.failure;
    const notices = failure ? [`The download was not kept in full, so it will be repeated: ${failure}`] : [];
    const memory = { ...info.memory, wasm: core.memory.byteLength };
    return { core, device, gpu, info: { ...info, model: folder.name, adapter, tier, memory, notices } };
  }

  #advance(field: "done" | "total" | "downloaded", bytes: number): void {
    this.#progress[field] += bytes;
    if (!this.#signal.aborted) this.#report({ ...this.#progress });
  }

  async #locate(source: Source): Promise<Folder> {
    if (typeof source !== "string") return blobFolder(source);
    if (!/^(hf|https?):/.test(source)) return localFolder(source);
    const { cache = true, headers, hub = "https://huggingface.co" } = this.#options;
    this.#shelf = cache ? await Shelf.open(source) : undefined;
    const downloads = (this.#downloads = new Downloads(this.#shelf, headers, this.#signal, (bytes) => {
      this.#advance("downloaded", bytes);
    }));
    return source.startsWith("hf:")
      ? hubFolder(downloads, this.core, source, hub)
      : urlFolder(downloads, new URL(source));
  }

  async #read({ file, offset, size }: Range): Promise<Uint8Array> {
    this.#signal.throwIfAborted();
    const opened = this.#files[file];
    if (!opened) throw new DunlinError("io", "the core read a file that is not open");
    return opened.read(offset, size);
  }

  async #openModel(folder: Folder): Promise<void> {
    type Request = (Range & { open?: string; to: number }) | null;
    let request = this.core.ask("open", folder.gguf ?? "") as Request;
    while (request) {
      if (request.open) {
        this.#files[request.file] = await folder.open(request.open);
      } else {
        const bytes = await this.#read(request);
        this.core.bytes(request.to, request.size).set(bytes);
      }
      request = this.core.ask("openNext", this.#files[request.file]?.size ?? -1) as Request;
    }
  }

  /** Asks until the answer is neither false nor zero. */
  async #until(question: "place" | "loaded"): Promise<unknown> {
    for (;;) {
      this.#signal.throwIfAborted();
      this.device.check();
      const answer = this.core.ask(question);
      if (answer) return answer;
      await this.device.changed();
    }
  }

  async #upload(pieces: Range[]): Promise<void> {
    this.#advance(
      "total",
      pieces.reduce((sum, piece) => sum + piece.size, 0),
    );
    const unread = [...pieces].reverse();
    const reads: Promise<Uint8Array>[] = [];
    let ahead = 0; // bytes asked for and not yet committed
    let queued = 0; // bytes committed since `fence`
    let fence = Promise.resolve();
    for (const piece of pieces) {
      for (let next; ahead < WINDOW_BYTES && (next = unread.pop()); ahead += next.size) {
        const read = this.#read(next);
        read.catch(() => undefined); // it is awaited in its turn, unless an earlier one fails
        reads.push(read);
      }
      const bytes = (await reads.shift()) ?? [];
      const place = (await this.#until("place")) as number;
      this.core.bytes(place, piece.size).set(bytes);
      this.core.tell("commit");
      ahead -= piece.size;
      if ((queued += piece.size) >= WINDOW_BYTES) {
        await fence;
        [fence, queued] = [this.device.idle(), 0];
      }
      this.#advance("done", piece.size);
    }
    await this.device.idle();
  }
}

export async function loadModel(
  source: Source,
  options: LoadOptions,
  report: (progress: Progress) => void,
  signal: AbortSignal,
): Promise<Loaded> {
  const ended = new AbortController(); // stops the reads that a failed load has left
  const load = new Load(options, report, AbortSignal.any([signal, ended.signal]));
  try {
    return await load.run(source);
  } catch (error) {
    ended.abort();
    load.device.close(new DunlinError("disposed", "the load failed"));
    // Subgroup matrices are a draft of WGSL, which another browser or driver may not compile.
    if (options.tier || load.tier !== "matrix" || !(error instanceof DunlinError) || error.code !== "gpu") throw error;
    const loaded = await loadModel(source, { ...options, tier: "subgroup" }, report, signal);
    loaded.info.notices.push(`Using the subgroup tier, because the matrix tier failed: ${error.message}`);
    return loaded;
  }
}
