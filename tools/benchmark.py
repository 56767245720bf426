#!/usr/bin/env python3
"""Repeats dunlin's side of docs/performance.md, on random weights in the shapes of published models.

    tools/benchmark.py [--dunlin build/dunlin] [--folder .deps/benchmark] [NAME...]

The files, 12 GB in all, are made once in that folder. llama-bench reads them too.
"""

import argparse
import subprocess
from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type


@dataclass(frozen=True)
class Model:
    architecture: str
    layers: int
    width: int
    ffn: int
    heads: int
    kv_heads: int
    rotary: int
    vocabulary: int
    tied: bool
    base: Type  # Q4_0, or Q4_K for the mix that is called Q4_K_M
    runs: tuple[str, ...] = ("-p 2048 -d 0",)


PHI4_RUNS = (
    "-p 16,128,512,1024,2048,4096 -d 0,4096,16384",
    *(f"-p none -d 16384 --kv {kv}" for kv in ("q8_0", "q4_0", "int8", "turbo4")),
    "-p none -d 0 --temp 0.8 --top-p 0.9",
    *(f"-p 2048 -d 0 --tier {tier} --checks" for tier in ("subgroup", "baseline")),
)
MODELS = {
    "phi4-mini.q4_0": Model("phi3", 32, 3072, 8192, 24, 8, 96, 200064, True, Type.Q4_0, PHI4_RUNS),
    "phi4-mini.q4_k_m": Model("phi3", 32, 3072, 8192, 24, 8, 96, 200064, True, Type.Q4_K),
    "phi3.5-mini.q4_0": Model("phi3", 32, 3072, 8192, 32, 32, 96, 32064, False, Type.Q4_0),
    "llama3.2-1b.q4_k_m": Model("llama", 16, 2048, 8192, 32, 8, 64, 128256, True, Type.Q4_K),
    "llama3.1-8b.q4_k_m": Model("llama", 32, 4096, 14336, 32, 8, 128, 128256, False, Type.Q4_K),
}

# Where a block's f16 factors are, and the values that give random codes a mean of 0 and a variance of about 1.
FACTORS = {
    Type.Q4_0: (0, [0.217]),
    Type.Q4_K: (0, [0.0038, 0.0285]),
    Type.Q5_K: (0, [0.0019, 0.0295]),
    Type.Q6_K: (208, [0.00073]),
}


def matrices(m: Model) -> dict[str, tuple[Type, int, int]]:
    """Each matrix's type, rows and columns. Q4_K_M spends more bits on some, as llama-quantize does."""
    kv_width = m.width // m.heads * m.kv_heads
    mixed = m.base == Type.Q4_K
    found = {"token_embd": (Type.Q6_K if m.tied else m.base, m.vocabulary, m.width)}
    if not m.tied:
        found["output"] = (Type.Q6_K, m.vocabulary, m.width)
    for i in range(m.layers):
        past_start = i - m.layers // 8
        favoured = past_start < 0 or 8 * i >= 7 * m.layers or past_start % 3 == 2
        better = Type.Q6_K if mixed and favoured else m.base
        layer = {"attn_output": (m.base, m.width, m.width), "ffn_down": (better, m.width, m.ffn)}
        if m.architecture == "phi3":
            layer["attn_qkv"] = (Type.Q5_K if mixed else m.base, m.width + 2 * kv_width, m.width)
            layer["ffn_up"] = (m.base, 2 * m.ffn, m.width)
        else:
            layer["attn_q"] = (m.base, m.width, m.width)
            layer["attn_k"] = (m.base, kv_width, m.width)
            layer["attn_v"] = (better, kv_width, m.width)
            layer["ffn_gate"] = layer["ffn_up"] = (m.base, m.ffn, m.width)
        found |= {f"blk.{i}.{name}": matrix for name, matrix in layer.items()}
    return found


def write(m: Model, path: Path) -> None:
    random = np.random.default_rng(0)
    partial = path.with_suffix(".partial")
    file = gguf.GGUFWriter(partial, m.architecture)
    file.add_tokenizer_model("none")
    file.add_vocab_size(m.vocabulary)
    file.add_context_length(32768)
    file.add_block_count(m.layers)
    file.add_embedding_length(m.width)
    file.add_feed_forward_length(m.ffn)
    file.add_head_count(m.heads)
    file.add_head_count_kv(m.kv_heads)
    file.add_rope_dimension_count(m.rotary)
    file.add_layer_norm_rms_eps(1e-5)
    for name in ["output_norm", *(f"blk.{i}.{part}_norm" for i in range(m.layers) for part in ("attn", "ffn"))]:
        file.add_tensor(f"{name}.weight", np.ones(m.width, np.float32))
    for name, (kind, rows, columns) in matrices(m).items():
        values, size = gguf.GGML_QUANT_SIZES[kind]
        blocks = random.integers(256, size=(rows, columns // values, size), dtype=np.uint8)
        at, factors = FACTORS[kind]
        blocks[..., at : at + 2 * len(factors)] = (np.array(factors) / columns**0.5).astype(np.float16).view(np.uint8)
        file.add_tensor(f"{name}.weight", blocks.reshape(rows, -1), raw_dtype=kind)
    file.write_header_to_file()
    file.write_kv_data_to_file()
    file.write_tensors_to_file()
    file.close()
    partial.rename(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(MODELS)}; default: all")
    parser.add_argument("--dunlin", default="build/dunlin")
    parser.add_argument("--folder", type=Path, default=Path(".deps/benchmark"))
    args = parser.parse_args()
    if unknown := set(args.names) - set(MODELS):
        parser.error(f"unknown model {unknown.pop()}")
    args.folder.mkdir(parents=True, exist_ok=True)
    for name in args.names or MODELS:
        path = args.folder / f"{name}.gguf"
        if not path.exists():
            write(MODELS[name], path)
        for run in MODELS[name].runs:
            print(f"\n{name} {run}", flush=True)
            if subprocess.run([args.dunlin, "bench", path, *run.split()], check=False).returncode:
                raise SystemExit(1)


if __name__ == "__main__":
    main()
