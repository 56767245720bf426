// A model's files, wherever they are, as byte ranges.
import { DunlinError, messageOf } from "./error.js";

export interface ModelFile {
  size: number;
  /** The range lies within the file. */
  read(offset: number, size: number): Promise<Uint8Array>;
}

export interface Folder {
  /** What replies call the model. */
  name: string;
  /** The GGUF file to start from. Without one, this is a Hugging Face folder. */
  gguf?: string;
  /** Resolves to nothing if there is no such file. */
  open(path: string): Promise<ModelFile | undefined>;
}

export const ioError = (name: string, cause: unknown) =>
  cause instanceof DunlinError ? cause : new DunlinError("io", `${name}: ${messageOf(cause)}`);

export function blobFile(name: string, blob: Blob): ModelFile {
  return {
    size: blob.size,
    async read(offset, size) {
      try {
        return new Uint8Array(await blob.slice(offset, offset + size).arrayBuffer());
      } catch (error) {
        throw ioError(name, error);
      }
    },
  };
}

/** One file is taken for GGUF whatever its name; among several, the first that is named so. */
export function blobFolder(blobs: readonly Blob[]): Folder {
  const files = new Map(blobs.map((blob) => [blob instanceof File ? blob.name : "model.gguf", blob]));
  const gguf = [...files.keys()].find((name) => files.size === 1 || name.endsWith(".gguf"));
  return {
    name: gguf ?? "model",
    gguf,
    open(path) {
      const blob = files.get(path);
      return Promise.resolve(blob && blobFile(path, blob));
    },
  };
}
