"""Prints the error of dunlin and of llama.cpp's Vulkan backend against f32, in prefill and in decode.

The model is seeded and has Phi-4-mini's widths, Q4_0 weights and outlier channels. It needs no network.
The exit status is 1 if dunlin's error is the greater in any row.
"""

import argparse
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import conversion
import models
import torch
from measures import mean_kl, relative_rms
from runners import dunlin_logits, llama_logits

PHI4_MINI = {"hidden_size": 3072, "intermediate_size": 8192, "num_attention_heads": 24, "num_key_value_heads": 8}
SETTINGS = {"max_position_embeddings": 131072, "original_max_position_embeddings": 4096, "rms_norm_eps": 1e-5}
OUTLIER, RARITY = 20, 512  # times the size of the other channels; one channel in so many


def plant_outliers(model):
    """Enlarges a few channels of the residual and of the input of every matrix, leaving their RMS as it was."""
    random = torch.Generator().manual_seed(2)

    def gains(count):
        scale = torch.ones(count)
        scale[torch.randperm(count, generator=random)[: -(-count // RARITY)]] = OUTLIER
        return scale / scale.square().mean().sqrt()

    config = model.config
    residual, values = gains(config.hidden_size), config.num_key_value_heads * conversion.head_size(config)
    model.model.norm.weight *= gains(config.hidden_size)
    for layer in model.model.layers:
        for norm in (layer.input_layernorm, layer.post_attention_layernorm):
            norm.weight *= gains(config.hidden_size)
        for matrix, rows in ((layer.self_attn.qkv_proj, values), (layer.mlp.gate_up_proj, config.intermediate_size)):
            matrix.weight[-rows:] *= gains(rows)[:, None]
        for matrix in (layer.self_attn.o_proj, layer.mlp.down_proj):
            matrix.weight *= residual[:, None]


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the folder that holds dunlin")
    parser.add_argument("program", type=Path, help="llama_logits.c, compiled")
    parser.add_argument("libraries", type=Path, help="the folder of llama.cpp's libraries, its C library and loader")
    parser.add_argument("backends", type=Path, help="the folder of ggml's Vulkan and CPU backends")
    parser.add_argument("--options", action="append", help="dunlin's, as --options='--tier subgroup'; may be repeated")
    parser.add_argument("--prefill", type=int, default=2048, help="tokens")
    parser.add_argument("--decode", type=int, default=256, help="tokens")
    parser.add_argument("--layers", type=int, default=2)
    parser.add_argument("--narrow", type=int, default=1, choices=(1, 2, 4, 8), help="divide the widths by this")
    return parser.parse_args()


def main():
    given = parse_arguments()
    sizes = {name: size // given.narrow for name, size in PHI4_MINI.items()}
    model = models.make("phi4-mini", **sizes, **SETTINGS, num_hidden_layers=given.layers, vocab_size=2048)
    plant_outliers(model)
    ids = models.token_ids(model, max(given.prefill, given.decode))
    phases = {"prefill": (given.prefill, None), "decode": (given.decode, 1)}

    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:
        [path] = models.write_gguf(model, Path(folder) / "model.gguf", ("Q4_0",))
        peer, runs = (given.program, given.libraries, given.backends, path), {}
        for phase, (count, chunk) in phases.items():
            runs[phase] = {"llama.cpp": pool.submit(llama_logits, *peer, ids[:count], chunk, says="Vulkan0 KV buffer")}
            for options in given.options or [""]:
                words = [*options.split(), *(["--chunk", chunk] if chunk else [])]
                runs[phase][f"dunlin {options}"] = pool.submit(dunlin_logits, given.build, path, ids[:count], *words)
        reference = models.logits(models.read_gguf(model, [path]), ids)

    worse = False
    for phase, (count, _) in phases.items():
        errors = {}
        for name, run in runs[phase].items():
            pair = reference[:count], run.result()
            kl, rms = errors[name] = mean_kl(*pair), relative_rms(*pair).mean()
            ratios = [ours / theirs for ours, theirs in zip(errors[name], errors["llama.cpp"], strict=True)]
            worse |= not max(ratios) <= 1
            print(f"{phase:7} {count:5}  KL {kl:.2e} ({ratios[0]:.3f}x)  RMS {rms:.2e} ({ratios[1]:.3f}x)  {name}")
    return int(worse)


if __name__ == "__main__":
    sys.exit(main())
