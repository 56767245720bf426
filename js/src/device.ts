// Serves the GPU calls of src/web/gpu.c, which names each object by an address.
import type { Core } from "./core.js";
import { DunlinError, memoryError, messageOf } from "./error.js";

// The values of GPUBufferUsage and its kin, which are not globals in Node.
const [MAP_READ, COPY_SRC, COPY_DST, STORAGE, COMPUTE] = [0x1, 0x4, 0x8, 0x80, 0x4];

interface Kernel {
  layout: GPUBindGroupLayout;
  pipeline?: GPUComputePipeline;
}

function known<T>(object: T | undefined): T {
  if (!object) throw new DunlinError("gpu", "the core named a GPU object that does not exist");
  return object;
}

export class Device {
  /** The first failure. The core may not run after it. */
  #failure?: DunlinError;
  #waiting: (() => void)[] = [];

  #core: Core;
  #device!: GPUDevice;
  #buffers = new Map<number, GPUBuffer>();
  #kernels = new Map<number, Kernel>();
  #groups = new Map<number, { kernel: Kernel; group: GPUBindGroup }>();
  #encoder?: GPUCommandEncoder; // open from the first command to `submit`
  #pass?: GPUComputePassEncoder; // open between dispatches

  constructor(core: Core) {
    this.#core = core;
  }

  attach(device: GPUDevice): void {
    this.#device = device;
    device.addEventListener("uncapturederror", ({ error }) => {
      this.#report(error.constructor.name === "GPUOutOfMemoryError", error.message);
    });
    void device.lost.then(({ message }) => {
      this.#lose(message);
    });
  }

  /** Gives back all of the device's memory. Whatever waits on it fails with `reason`. */
  close(reason: DunlinError): void {
    this.#fail(reason);
    (this.#device as GPUDevice | undefined)?.destroy();
  }

  check(): void {
    if (this.#failure) throw this.#failure;
  }

  /** Resolves at the next `wake`, which comes whenever the device has finished something or has failed. */
  changed(): Promise<void> {
    return new Promise((resolve) => this.#waiting.push(resolve));
  }

  wake = (): void => {
    for (const resolve of this.#waiting.splice(0)) resolve();
  };

  /** Resolves once the work submitted so far is done, or the device has failed. */
  async idle(): Promise<void> {
    await this.#device.queue.onSubmittedWorkDone().catch((error: unknown) => {
      this.#lose(messageOf(error));
    });
  }

  /** Runs `create`, and throws what went wrong in it. A buffer that found no memory spoils all that uses it. */
  async checked<T>(create: () => T): Promise<T> {
    const filters = ["out-of-memory", "validation"] as const;
    for (const filter of filters.toReversed()) this.#device.pushErrorScope(filter);
    const result = create();
    const errors = await Promise.all(filters.map(() => this.#device.popErrorScope().catch(() => null)));
    for (const [i, error] of errors.entries()) if (error) this.#report(filters[i] === "out-of-memory", error.message);
    this.check();
    return result;
  }

  #fail(failure: DunlinError): void {
    this.#failure ??= failure;
    this.wake();
  }

  #report(outOfMemory: boolean, message: string): void {
    const line = message.trim().replace(/\s+/g, " ");
    this.#fail(outOfMemory ? memoryError(`out of GPU memory (${line})`) : new DunlinError("gpu", `WebGPU: ${line}`));
  }

  #lose(cause: string): void {
    this.#fail(new DunlinError("device-lost", `the GPU device was lost (${cause}). Load the model again.`));
  }

  #commands(): GPUCommandEncoder {
    this.#pass?.end();
    this.#pass = undefined;
    return (this.#encoder ??= this.#device.createCommandEncoder());
  }

  #buffer(id: number): GPUBuffer {
    return known(this.#buffers.get(id));
  }

  async #map(id: number, to: number): Promise<void> {
    const buffer = this.#buffer(id);
    try {
      await buffer.mapAsync(MAP_READ);
      this.#core.bytes(to).set(new Uint8Array(buffer.getMappedRange()));
      buffer.unmap();
      this.#core.tell("mapped", id);
      this.wake();
    } catch (error) {
      if (this.#buffers.has(id)) this.#lose(messageOf(error)); // discarding a buffer rejects its map too
    }
  }

  async #compile(id: number, kernel: Kernel, label: string, code: string): Promise<void> {
    const module = this.#device.createShaderModule({ label, code });
    const layout = this.#device.createPipelineLayout({ bindGroupLayouts: [kernel.layout] });
    try {
      kernel.pipeline = await this.#device.createComputePipelineAsync({ label, layout, compute: { module } });
      this.#core.tell("compiled", id);
      this.wake();
    } catch (error) {
      const { messages } = await module.getCompilationInfo().catch(() => ({ messages: [] }));
      this.#report(false, `${label}: ${messages.find(({ type }) => type === "error")?.message ?? messageOf(error)}`);
    }
  }

  readonly imports = {
    seconds: () => performance.now() / 1000,

    buffer: (id: number, readback: number, size: number) => {
      const usage = readback ? MAP_READ | COPY_DST : STORAGE | COPY_SRC | COPY_DST;
      this.#buffers.set(id, this.#device.createBuffer({ size, usage }));
    },

    discard: (id: number) => {
      this.#buffers.get(id)?.destroy();
      this.#buffers.delete(id);
    },

    write: (id: number, offset: number, data: number, size: number) => {
      this.#device.queue.writeBuffer(this.#buffer(id), offset, this.#core.bytes(data, size));
    },

    map: (id: number, to: number) => void this.#map(id, to),

    pipeline: (id: number, label: number, wgsl: number, count: number, writable: number) => {
      const entries = Array.from({ length: count }, (_, binding): GPUBindGroupLayoutEntry => {
        const type = (writable >> binding) & 1 ? "storage" : "read-only-storage";
        return { binding, visibility: COMPUTE, buffer: { type } };
      });
      const kernel = { layout: this.#device.createBindGroupLayout({ entries }) };
      this.#kernels.set(id, kernel);
      void this.#compile(id, kernel, this.#core.text(label), this.#core.text(wgsl));
    },

    /** Each binding is three words: its buffer, offset and size. */
    group: (id: number, pipeline: number, bindings: number, count: number) => {
      const entries = Array.from({ length: count }, (_, binding) => {
        const [buffer = 0, offset, size] = new Uint32Array(this.#core.memory, bindings + 12 * binding, 3);
        return { binding, resource: { buffer: this.#buffer(buffer), offset, size } };
      });
      const kernel = known(this.#kernels.get(pipeline));
      this.#groups.set(id, { kernel, group: this.#device.createBindGroup({ layout: kernel.layout, entries }) });
    },

    dispatch: (id: number, x: number, y: number, z: number) => {
      const { kernel, group } = known(this.#groups.get(id));
      const pass = this.#pass ?? (this.#pass = this.#commands().beginComputePass());
      pass.setPipeline(known(kernel.pipeline));
      pass.setBindGroup(0, group);
      pass.dispatchWorkgroups(x, y, z);
    },

    copy: (to: number, at: number, from: number, offset: number, size: number) => {
      this.#commands().copyBufferToBuffer(this.#buffer(from), offset, this.#buffer(to), at, size);
    },

    submit: () => {
      if (this.#encoder) this.#device.queue.submit([this.#commands().finish()]);
      this.#encoder = undefined;
    },
  };
}
