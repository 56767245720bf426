// Files on disk, in Node and Deno. Their modules are not imported, so that bundlers have nothing to resolve.
import { DunlinError } from "./error.js";
import { type Folder, ioError } from "./files.js";

interface Builtins {
  "node:fs/promises": {
    readFile(path: URL): Promise<Uint8Array<ArrayBuffer>>;
    stat(path: string): Promise<{ size: number; isDirectory(): boolean }>;
    open(path: string): Promise<{
      read(to: Uint8Array, at: number, size: number, offset: number): Promise<{ bytesRead: number }>;
      close(): Promise<void>;
    }>;
  };
  "node:path": Record<"basename" | "dirname" | "join", (...paths: string[]) => string>;
  "node:url": { fileURLToPath(url: string): string };
}

function builtin<Name extends keyof Builtins>(name: Name): Builtins[Name] {
  const { process } = globalThis as { process?: { getBuiltinModule?(name: Name): Builtins[Name] } };
  if (!process?.getBuiltinModule)
    throw new DunlinError("unsupported", "files on disk need Node 20.16 or Deno 2.1; a page must come from a server");
  return process.getBuiltinModule(name);
}

export const readLocal = (url: URL) => builtin("node:fs/promises").readFile(url);

async function statOf(path: string) {
  try {
    return await builtin("node:fs/promises").stat(path);
  } catch (error) {
    if ((error as { code?: string }).code !== "ENOENT") throw ioError(path, error);
  }
}

async function readRange(path: string, offset: number, size: number): Promise<Uint8Array> {
  const bytes = new Uint8Array(size);
  const file = await builtin("node:fs/promises").open(path);
  try {
    for (let at = 0; at < size;) {
      const { bytesRead } = await file.read(bytes, at, size - at, offset + at);
      if (!bytesRead) throw new Error("the file has become shorter");
      at += bytesRead;
    }
    return bytes;
  } finally {
    await file.close();
  }
}

/** `name` is a path or a file: URL. */
export async function localFolder(name: string): Promise<Folder> {
  const paths = builtin("node:path");
  const path = name.startsWith("file:") ? builtin("node:url").fileURLToPath(name) : name;
  const found = await statOf(path);
  if (!found) throw ioError(path, "no such file or folder (a model on the hub is named hf:owner/name)");
  const root = found.isDirectory() ? path : paths.dirname(path);
  return {
    name: paths.basename(path),
    gguf: found.isDirectory() ? undefined : paths.basename(path),
    async open(name) {
      const path = paths.join(root, name);
      const stat = await statOf(path);
      const read = (offset: number, size: number) =>
        readRange(path, offset, size).catch((error: unknown) => Promise.reject(ioError(path, error)));
      return stat && { size: stat.size, read };
    },
  };
}
