// Finding an adapter, and opening the device that the core asks for.
import type { Core } from "./core.js";
import { DunlinError, messageOf } from "./error.js";
import type { LoadOptions, Tier } from "./types.js";

/** Subgroup matrices are a draft, which the DOM's types lack. */
const MATRIX_FEATURE = "chromium-experimental-subgroup-matrix" as GPUFeatureName;
interface MatrixConfig {
  componentType: string;
  resultComponentType: string;
  M: number;
  N: number;
  K: number;
}

interface Needs {
  tier: Tier;
  maxThreads: number;
  workgroupMemory: number;
  maxBinding: number;
}

/** What src/web/engine.c chooses a tier from. */
function report(gpu: GPU, { info, features, limits }: GPUAdapter) {
  const subgroups = features.has("subgroups");
  const { subgroupMatrixConfigs = [] } = info as { subgroupMatrixConfigs?: Iterable<MatrixConfig> };
  return {
    name: info.description || `${info.vendor} ${info.architecture}`.trim() || "an unnamed GPU",
    vendor: info.vendor,
    architecture: info.architecture,
    software: info.isFallbackAdapter,
    f16: features.has("shader-f16"),
    packedDot: gpu.wgslLanguageFeatures.has("packed_4x8_integer_dot_product"),
    subgroupMin: subgroups ? info.subgroupMinSize : 0,
    subgroupMax: subgroups ? info.subgroupMaxSize : 0,
    matrices: (features.has(MATRIX_FEATURE) ? [...subgroupMatrixConfigs] : [])
      .filter((config) => config.componentType === "f16" && config.resultComponentType === "f32")
      .map(({ M, N, K }) => ({ M, N, K })),
    maxThreads: Math.min(limits.maxComputeInvocationsPerWorkgroup, limits.maxComputeWorkgroupSizeX),
    workgroupMemory: limits.maxComputeWorkgroupStorageSize,
    maxBinding: Math.min(limits.maxStorageBufferBindingSize, limits.maxBufferSize),
  };
}

const noWebGPU = (advice: string) => new DunlinError("no-webgpu", advice);

export async function openDevice(core: Core, options: LoadOptions) {
  const gpu = (options.gpu ?? (globalThis as { navigator?: Navigator }).navigator?.gpu) as GPU | undefined;
  if (!gpu)
    throw noWebGPU(
      "WebGPU is not available. Use a browser that has it, on an https or localhost page; in Node, pass the `gpu` option.",
    );
  const adapter = await gpu.requestAdapter({ powerPreference: options.powerPreference ?? "high-performance" });
  if (!adapter) throw noWebGPU("WebGPU found no GPU. Turn on hardware acceleration, or update the graphics driver.");

  const about = report(gpu, adapter);
  const needs = core.ask("chooseTier", JSON.stringify({ ...about, tier: options.tier ?? "auto" })) as Needs;
  const features: Record<Tier, GPUFeatureName[]> = {
    baseline: [],
    subgroup: about.f16 ? ["subgroups", "shader-f16"] : ["subgroups"],
    matrix: ["subgroups", "shader-f16", MATRIX_FEATURE],
  };
  const requiredLimits = {
    maxComputeInvocationsPerWorkgroup: needs.maxThreads,
    maxComputeWorkgroupSizeX: needs.maxThreads,
    maxComputeWorkgroupStorageSize: needs.workgroupMemory,
    maxStorageBufferBindingSize: needs.maxBinding,
    maxBufferSize: needs.maxBinding,
  };
  try {
    const device = await adapter.requestDevice({ requiredFeatures: features[needs.tier], requiredLimits });
    return { gpu, device, tier: needs.tier, adapter: { name: about.name, software: about.software } };
  } catch (error) {
    throw new DunlinError("gpu", `cannot open ${about.name}: ${messageOf(error)}`);
  }
}
