// Downloads, kept in the origin's private file system:
//
//   dunlin/HASH(model)/manifest.json               the model's name, and the size and version of each URL
//                      HASH(url, version).INDEX    one block of a file
//
// A file of that system changes only when its writer closes, so a block is whole or empty. Its name holds its version,
// so blocks of two versions cannot mix, even between tabs.
import { utf8 } from "./core.js";
import { messageOf } from "./error.js";
import type { CachedModel } from "./types.js";

export interface Remote {
  size: number;
  version: string;
}

interface Manifest {
  model: string;
  /** By URL; null for a file that the server does not have. */
  files: Record<string, Remote | null>;
}

const MANIFEST = "manifest.json";

async function hash(...parts: string[]): Promise<string> {
  const digest = new Uint8Array(await crypto.subtle.digest("SHA-256", utf8(JSON.stringify(parts))), 0, 16);
  return Array.from(digest, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** Node, Deno and insecure pages have none. */
const storage = () => (globalThis as { navigator?: Partial<Navigator> }).navigator?.storage;

async function root(): Promise<FileSystemDirectoryHandle | undefined> {
  return (await storage()?.getDirectory())?.getDirectoryHandle("dunlin", { create: true });
}

function ifMissing(error: unknown): undefined {
  if (!(error instanceof DOMException && error.name === "NotFoundError")) throw error;
}

async function fileIn(folder: FileSystemDirectoryHandle | undefined, name: string): Promise<File | undefined> {
  const handle = await folder?.getFileHandle(name).catch(ifMissing);
  return handle?.getFile().catch(ifMissing);
}

async function manifestOf(folder: FileSystemDirectoryHandle | undefined): Promise<Manifest | undefined> {
  const file = await fileIn(folder, MANIFEST);
  return file?.size ? (JSON.parse(await file.text()) as Manifest) : undefined;
}

/** One model's folder. Storage that fails costs a download and never the load, so nothing here rejects. */
export class Shelf {
  /** Why it stopped storing. */
  failure?: string;
  #model: string;
  #folder?: FileSystemDirectoryHandle;
  #files: Manifest["files"] = {};

  private constructor(model: string) {
    this.#model = model;
  }

  static async open(model: string): Promise<Shelf | undefined> {
    if (!storage()) return undefined;
    const shelf = new Shelf(model);
    try {
      shelf.#folder = await (await root())?.getDirectoryHandle(await hash(model)).catch(ifMissing);
      shelf.#files = (await manifestOf(shelf.#folder))?.files ?? {};
    } catch {
      // It is as if empty. If the storage is out of order, `adopt` finds that too.
    }
    return shelf;
  }

  /** What an earlier load learned of this URL. */
  remembers(url: string): Remote | null | undefined {
    return this.#files[url];
  }

  /** Makes these the model's files, and drops the blocks of any others. */
  async adopt(files: Manifest["files"]): Promise<void> {
    await this.#attempt(async () => {
      const folder = await (await root())?.getDirectoryHandle(await hash(this.#model), { create: true });
      if (!(this.#folder = folder)) return;
      const kept = await Promise.all(Object.entries(files).map(([url, file]) => hash(url, file?.version ?? "")));
      const stale = [];
      for await (const name of folder.keys())
        if (name !== MANIFEST && !kept.some((stem) => name.startsWith(stem))) stale.push(name);
      for (const name of stale) await folder.removeEntry(name).catch(ifMissing);
      if (JSON.stringify(files) !== JSON.stringify(this.#files))
        await this.#write(MANIFEST, new Blob([JSON.stringify({ model: this.#model, files } satisfies Manifest)]));
    });
  }

  async get(url: string, { version }: Remote, index: number, size: number): Promise<Blob | undefined> {
    const file = await fileIn(this.#folder, `${await hash(url, version)}.${index}`).catch(() => undefined);
    return file?.size === size ? file : undefined;
  }

  async put(url: string, { version }: Remote, index: number, block: Blob): Promise<void> {
    await this.#attempt(async () => this.#write(`${await hash(url, version)}.${index}`, block));
  }

  async #write(name: string, data: Blob): Promise<void> {
    const writer = await (await this.#folder?.getFileHandle(name, { create: true }))?.createWritable();
    // Claims the room first. If the quota ends within a write, Chromium may blame the blob instead.
    await writer?.truncate(data.size);
    await writer?.write(data);
    await writer?.close();
  }

  async #attempt(store: () => Promise<void>): Promise<void> {
    if (this.failure) return;
    await store().catch((error: unknown) => (this.failure = messageOf(error)));
  }
}

/** The models that downloads have left in this origin's storage. */
export const cache = {
  async list(): Promise<CachedModel[]> {
    const models: CachedModel[] = [];
    for await (const folder of (await root())?.values() ?? []) {
      if (folder.kind !== "directory") continue;
      const manifest = await manifestOf(folder);
      if (!manifest) continue;
      const size = Object.values(manifest.files).reduce((sum, file) => sum + (file?.size ?? 0), 0);
      let stored = 0;
      for await (const name of folder.keys())
        if (/\.\d+$/.test(name)) stored += (await fileIn(folder, name))?.size ?? 0;
      models.push({ model: manifest.model, size, stored });
    }
    return models.sort((a, b) => a.model.localeCompare(b.model));
  },

  /** Takes a name as `list` gives it. */
  async delete(model: string): Promise<void> {
    await (await root())?.removeEntry(await hash(model), { recursive: true }).catch(ifMissing);
  },

  async clear(): Promise<void> {
    await (await storage()?.getDirectory())?.removeEntry("dunlin", { recursive: true }).catch(ifMissing);
  },
};
