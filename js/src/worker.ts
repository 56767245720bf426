// Runs a session for proxy.ts.
import { DunlinError, messageOf } from "./error.js";
import type { FromWorker, ToWorker } from "./proxy.js";
import { Session } from "./session.js";

const session = new Session();
const running = new Map<number, AbortController>();
const post: (message: FromWorker) => void = self.postMessage.bind(self);

self.onmessage = async ({ data: { id, task } }: MessageEvent<ToWorker>) => {
  if (!task) {
    running.get(id)?.abort();
    return;
  }
  const controller = new AbortController();
  running.set(id, controller);
  try {
    const emit = (value: unknown) => {
      post({ id, kind: "value", value });
    };
    post({ id, kind: "result", value: await session.run(task, emit, controller.signal) });
  } catch (error) {
    const { code, param } = error instanceof DunlinError ? error : {};
    post({ id, kind: "error", error: new Error(messageOf(error)), code, param });
  }
  running.delete(id);
};
