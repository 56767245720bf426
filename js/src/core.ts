// One instance of the WebAssembly module. src/web/web.h describes the other side.
import { DunlinError, messageOf, statusError } from "./error.js";
import { readLocal } from "./local.js";

/** Exports that reply with JSON. */
type Question =
  | "choose"
  | "open"
  | "openNext"
  | "tokenize"
  | "chooseTier"
  | "create"
  | "pieces"
  | "place"
  | "loaded"
  | `${Work}Open`
  | `${Work}Poll`;
/** Exports that return nothing. */
type Order = "_initialize" | "release" | "commit" | "mapped" | "compiled" | `${Work}Close`;
export type Work = "call" | "request";

type Exports = Record<Question | Order | "allocate" | "errorStatus" | "errorMessage", (...args: number[]) => number> & {
  memory: WebAssembly.Memory;
};

/** A string goes as its address, ended by NUL; bytes go as their address and their count. */
type Argument = number | boolean | string | Uint8Array;

/** The C library links its stderr in, for a complaint that the core never causes. 8 is WASI's "bad descriptor". */
const NO_FILES = { wasi_snapshot_preview1: { fd_write: () => 8, fd_seek: () => 8, fd_close: () => 8 } };

const encoder = new TextEncoder();
const decoder = new TextDecoder();
export const utf8 = (text: string) => encoder.encode(text);

async function compile(): Promise<WebAssembly.Module> {
  const url = new URL("./dunlin.wasm", import.meta.url);
  try {
    if (url.protocol === "file:") return await WebAssembly.compile(await readLocal(url));
    const response = await fetch(url);
    if (!response.ok) throw new Error(`the server answered ${response.status}`);
    return await WebAssembly.compile(await response.arrayBuffer());
  } catch (error) {
    compiled = undefined;
    throw new DunlinError("io", `cannot load ${url.href}: ${messageOf(error)}`);
  }
}

let compiled: Promise<WebAssembly.Module> | undefined;

export class Core {
  #exports!: Exports;

  async start(device: WebAssembly.ModuleImports): Promise<void> {
    const instance = await WebAssembly.instantiate(await (compiled ??= compile()), { device, ...NO_FILES });
    this.#exports = instance.exports as Exports;
    this.tell("_initialize");
  }

  /** Any call can grow the memory, which empties the views of it: never keep one. */
  get memory(): ArrayBuffer {
    return this.#exports.memory.buffer;
  }

  bytes(address: number, size?: number): Uint8Array<ArrayBuffer> {
    return new Uint8Array(this.memory, address, size);
  }

  text(address: number): string {
    const bytes = this.bytes(address);
    return decoder.decode(bytes.subarray(0, bytes.indexOf(0)));
  }

  tell(name: Order, address = 0): void {
    this.#exports[name](address);
  }

  ask(name: Question, ...args: Argument[]): unknown {
    const copies: number[] = [];
    const copy = (bytes: Uint8Array) => {
      const address = this.#exports.allocate(bytes.length + 1);
      if (!address) throw new DunlinError("memory", `no room for an argument of ${bytes.length} bytes`);
      copies.push(address);
      this.bytes(address, bytes.length + 1)
        .fill(0, -1)
        .set(bytes);
      return address;
    };
    try {
      const words = args.flatMap((arg) =>
        typeof arg === "string" ? copy(utf8(arg)) : arg instanceof Uint8Array ? [copy(arg), arg.length] : Number(arg),
      );
      const reply = this.#exports[name](...words);
      if (!reply) throw statusError(this.#exports.errorStatus(), this.text(this.#exports.errorMessage()));
      return JSON.parse(this.text(reply));
    } finally {
      for (const address of copies) this.tell("release", address);
    }
  }
}
