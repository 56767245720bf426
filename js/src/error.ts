export type ErrorCode =
  /** The caller's input is wrong: an option, a token id, a field of a request. */
  | "argument"
  /** A prompt does not fit the context. */
  | "context"
  /** A model file is damaged, or is no model file. */
  | "format"
  /** A sound model or option that needs something that dunlin, or this platform, lacks. */
  | "unsupported"
  /** A file or the network. */
  | "io"
  /** Too little host or GPU memory. */
  | "memory"
  /** A shader or a command failed on the GPU. */
  | "gpu"
  | "no-webgpu"
  | "device-lost"
  | "disposed";

/** Every failure of this package but an abort, which rejects with the signal's reason. */
export class DunlinError extends Error {
  override readonly name = "DunlinError";

  constructor(
    readonly code: ErrorCode,
    message: string,
    /** The field of a request that is at fault. */
    readonly param?: string,
  ) {
    super(message);
  }
}

/** By `dunlin_status`, from 1. */
const CODES = ["argument", "context", "format", "unsupported", "io", "memory", "gpu"] as const;

/** A failure that the core reports. */
export function statusError(status: number, message: string, param?: string): DunlinError {
  const code = CODES[status - 1] ?? "gpu";
  return code === "memory" ? memoryError(message) : new DunlinError(code, message, param);
}

export const memoryError = (cause: string) =>
  new DunlinError("memory", `${cause}. Use a smaller model, a shorter \`context\` or a smaller \`kv\` type.`);

export const messageOf = (error: unknown) => (error instanceof Error ? error.message : String(error));
