// Files on a server, fetched in blocks by range requests and kept on a shelf of the cache.
import type { Remote, Shelf } from "./cache.js";
import { DunlinError, messageOf } from "./error.js";
import { blobFile, ioError, type ModelFile } from "./files.js";

const BLOCK_BYTES = 8 << 20;
/** Blocks stay in memory for a while, since tensors share them and are not read in the file's order. */
const HELD_BLOCKS = 16;
/** Before each new try at a block that has made no progress. */
const RETRY_DELAYS_MS = [100, 500, 2000];

interface RemoteFile extends Remote {
  url: string;
  /** From a server that does not do ranges. */
  whole?: Promise<Blob>;
}

/** An answer that may be different at the next try. */
class Transient extends Error {}

function refusal(url: string, { status }: Response): Error {
  if (status >= 500 || status === 429) return new Transient(`the server answered ${status}`);
  const advice = status === 401 || status === 403 ? ": it does not exist, or needs an Authorization header" : "";
  return ioError(url, `the server answered ${status}${advice}`);
}

const versionOf = ({ headers }: Response) => headers.get("ETag") ?? headers.get("Last-Modified");

/** The downloads of one load. */
export class Downloads {
  #shelf: Shelf | undefined;
  #headers: Record<string, string> | undefined;
  #signal: AbortSignal;
  #count: (bytes: number) => void;

  #files: Record<string, Remote | null> = {};
  #held = new Map<string, Promise<Blob>>(); // least recently used first
  /** Until `accept`, what would have been stored: it may be a login page, and must not displace a good copy. */
  #unstored: (() => Promise<void> | undefined)[] | undefined = [];

  constructor(
    shelf: Shelf | undefined,
    headers: Record<string, string> | undefined,
    signal: AbortSignal,
    count: (bytes: number) => void,
  ) {
    this.#shelf = shelf;
    this.#headers = headers;
    this.#signal = signal;
    this.#count = count;
  }

  /** Asks the server which version it has. If it cannot be reached, the stored one serves. */
  async open(url: string): Promise<ModelFile | undefined> {
    const stored = this.#shelf?.remembers(url);
    let file: RemoteFile | null;
    try {
      file = await this.#probe(url, stored);
    } catch (error) {
      this.#signal.throwIfAborted();
      if (error instanceof DunlinError) throw error;
      if (stored === undefined)
        throw ioError(url, `${messageOf(error)}. Check the connection, and that the server allows this origin (CORS).`);
      file = stored && { ...stored, url };
    }
    this.#files[url] = file && { size: file.size, version: file.version };
    return file ? { size: file.size, read: (offset, size) => this.#read(file, offset, size) } : undefined;
  }

  /** The files opened so far have proved to be a model. */
  async accept(): Promise<void> {
    await this.#shelf?.adopt(this.#files);
    const unstored = this.#unstored ?? [];
    this.#unstored = undefined;
    for (const store of unstored) await store();
  }

  /** A range also makes `fetch` ask for the bytes uncompressed, so that Content-Length counts the file's own. */
  #fetch(url: string, range: string): Promise<Response> {
    const headers = { ...this.#headers, Range: `bytes=${range}` };
    return fetch(url, { headers, cache: "no-store", signal: this.#signal });
  }

  // It needs no header that CORS hides by default, such as Content-Range; and no HEAD, which signed URLs refuse.
  async #probe(url: string, stored: Remote | null | undefined): Promise<RemoteFile | null> {
    const response = await this.#fetch(url, "0-");
    // A file that names no version may have changed at any time.
    const version = versionOf(response) ?? crypto.randomUUID();
    const size = response.status === 206 && Number(response.headers.get("Content-Length"));
    if (response.ok && !size && version !== stored?.version) {
      const whole = this.#whole(response);
      return { url, version, size: (await whole).size, whole };
    }
    await response.body?.cancel();
    if (response.status === 404) return null;
    if (response.status === 416) return { url, version, size: 0 };
    if (!response.ok) throw refusal(url, response);
    return { url, version, size: size || (stored?.size ?? 0) };
  }

  #whole(response: Response): Promise<Blob> {
    const counter = new TransformStream<Uint8Array, Uint8Array>({
      transform: (chunk, controller) => {
        this.#count(chunk.length);
        controller.enqueue(chunk);
      },
    });
    return new Response(response.body?.pipeThrough(counter)).blob();
  }

  async #read(file: RemoteFile, offset: number, size: number): Promise<Uint8Array> {
    const first = Math.floor(offset / BLOCK_BYTES);
    const length = Math.ceil((offset + size) / BLOCK_BYTES) - first;
    const blocks = await Promise.all(Array.from({ length }, (_, i) => this.#block(file, first + i)));
    return blobFile(file.url, new Blob(blocks)).read(offset - first * BLOCK_BYTES, size);
  }

  #block(file: RemoteFile, index: number): Promise<Blob> {
    const key = `${index} ${file.url}`;
    const block = this.#held.get(key) ?? this.#obtain(file, index);
    this.#held.delete(key);
    this.#held.set(key, block);
    for (const oldest of this.#held.keys()) if (this.#held.size > HELD_BLOCKS) this.#held.delete(oldest);
    return block;
  }

  async #obtain(file: RemoteFile, index: number): Promise<Blob> {
    const start = index * BLOCK_BYTES;
    const end = Math.min(start + BLOCK_BYTES, file.size);
    const stored = await this.#shelf?.get(file.url, file, index, end - start);
    if (stored) return stored;
    const block = await this.#download(file, start, end);
    const store = () => this.#shelf?.put(file.url, file, index, block);
    if (this.#unstored) this.#unstored.push(store);
    else await store();
    return block;
  }

  /** Goes on from where a connection broke. */
  async #download(file: RemoteFile, start: number, end: number): Promise<Blob> {
    const parts: BlobPart[] = [];
    for (let at = start, stalls = 0; ; stalls++) {
      try {
        for await (const part of this.#range(file, at, end)) {
          parts.push(part);
          at += part instanceof Blob ? part.size : part.length;
          stalls = 0;
        }
        if (at > end) throw ioError(file.url, "the server sent more than the range that was asked for");
        if (at < end) throw new Transient("the server sent too little");
        return new Blob(parts);
      } catch (error) {
        this.#signal.throwIfAborted();
        if (error instanceof DunlinError) throw error;
        if (stalls === RETRY_DELAYS_MS.length)
          throw ioError(file.url, `the download broke off at byte ${at} (${messageOf(error)}). Load again to resume.`);
        await new Promise((resolve) => setTimeout(resolve, RETRY_DELAYS_MS[stalls]));
      }
    }
  }

  async *#range(file: RemoteFile, start: number, end: number): AsyncGenerator<Blob | Uint8Array<ArrayBuffer>> {
    if (!file.whole) {
      const response = await this.#fetch(file.url, `${start}-${end - 1}`);
      if (!response.ok) throw refusal(file.url, response);
      if ((versionOf(response) ?? file.version) !== file.version)
        throw ioError(file.url, "the file changed on the server during the download. Load it again.");
      if (response.status === 206) {
        if (response.headers.get("Content-Range")?.startsWith(`bytes ${start}-`) === false)
          throw ioError(file.url, "the server sent another range than was asked for");
        const reader = response.body?.getReader();
        for (let part; (part = (await reader?.read())?.value); yield part) this.#count(part.length);
        return;
      }
      if (file.whole as unknown) await response.body?.cancel(); // another block was first
      file.whole ??= this.#whole(response);
    }
    const whole = await file.whole;
    if (whole.size !== file.size) throw ioError(file.url, `the server sent ${whole.size} bytes, not ${file.size}`);
    yield whole.slice(start, end);
  }
}
