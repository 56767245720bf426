"""Small seeded random `transformers` models, and the forms in which they can be stored."""

import copy
import itertools
import json

import conversion
import gguf
import numpy as np
import safetensors.torch
import torch
import transformers
from gguf import GGMLQuantizationType as Type
from transformers.initialization import no_init_weights

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()

SWITCH = 48  # LongRoPE's, in tokens
LENGTH = 75  # of most tests' sequences: past a page of the cache, and past that switch
FLOATS = ("F32", "F16", "BF16")
BLOCKS = ("Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q4_K", "Q5_K", "Q6_K")


def _sizes(kind, width, ffn, heads, kv_heads, rope=None, **more):
    return {
        "model_type": kind,
        "hidden_size": width,
        "intermediate_size": ffn,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "rope_parameters": {"rope_type": "default", "rope_theta": 5000.0} | (rope or {}),
        **more,
    }


def _phi(width, ffn, heads, kv_heads, part, **more):
    pairs = int(width // heads * part) // 2
    rope = {
        "rope_type": "longrope",
        "partial_rotary_factor": part,
        "short_factor": np.linspace(1.1, 2.5, pairs).tolist(),
        "long_factor": np.geomspace(1.6, 40, pairs).tolist(),
    }
    return _sizes("phi3", width, ffn, heads, kv_heads, rope, original_max_position_embeddings=SWITCH, **more)


_LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
_ORIGINAL = {"original_max_position_embeddings": 128}
_TIED = {"tie_word_embeddings": True}

CONFIGS = {
    "llama3": _sizes("llama", 288, 352, 6, 2, _LLAMA3 | _ORIGINAL, head_dim=64, **_TIED),
    "llama-biased": _sizes("llama", 240, 200, 3, 1, {"rope_type": "linear", "factor": 3.0}, attention_bias=True),
    "mistral": _sizes("mistral", 160, 224, 2, 1, head_dim=96, sliding_window=None),
    "phi3.5": _phi(288, 416, 3, 3, 1.0),
    "phi4-mini": _phi(384, 480, 3, 1, 0.75, **_TIED),
    "qwen2": _sizes("qwen2", 320, 544, 4, 2),
    "qwen3": _sizes("qwen3", 224, 288, 4, 2, {"rope_type": "yarn", "factor": 4.0} | _ORIGINAL, head_dim=128, **_TIED),
    # Rows of whole 256-value blocks, so that a matrix can have any type.
    "llama-wide": _sizes("llama", 768, 1280, 12, 4),
    "phi4-wide": _phi(768, 768, 6, 2, 0.75, **_TIED),
}

WINDOW = 21  # no multiple of a tile, and crossed several times by the tests' sequences


def _yarn(**more):
    return {"rope_type": "yarn", "factor": 16.0, "original_max_position_embeddings": 32} | more


def _qwen3_5(kind, width, ffn, key_size, value_size, head_dim=64, **more):
    sections = [len(range(axis, head_dim // 8, 3)) for axis in range(3)]
    rope = {"partial_rotary_factor": 0.25, "mrope_section": sections, "mrope_interleaved": True}
    sizes = {"linear_key_head_dim": key_size, "linear_value_head_dim": value_size, "head_dim": head_dim}
    heads = {"linear_num_key_heads": 2, "linear_num_value_heads": 6}
    types = {"layer_types": ["linear_attention", "full_attention"]}
    return _sizes(kind, width, ffn, 2, 1, rope, **sizes, **heads, **types, **more)


def _gemma(kind, width, ffn, heads, kv_heads, global_rope, types, **more):
    rope = {
        "full_attention": {"rope_theta": 20000.0} | global_rope,
        "sliding_attention": {"rope_type": "default", "rope_theta": 300.0},
    }
    layers = [{"s": "sliding_attention", "f": "full_attention"}[letter] for letter in types]
    common = {"sliding_window": WINDOW, "final_logit_softcapping": 6.0, "num_hidden_layers": len(layers)}
    return _sizes(kind, width, ffn, heads, kv_heads, layer_types=layers, **common, **more) | {"rope_parameters": rope}


_PROPORTIONAL = {"rope_type": "proportional", "partial_rotary_factor": 0.25}
_GRANITE = {"embedding_multiplier": 7.0, "residual_multiplier": 0.6, "attention_multiplier": 0.2, "logits_scaling": 3.0}
_LFM2 = {"layer_types": ["conv", "full_attention", "conv"], "num_hidden_layers": 3, "norm_eps": 5e-4}
_QWEN3_MOE = {"num_experts": 7, "num_experts_per_tok": 3, "moe_intermediate_size": 96, "head_dim": 64}
_SLIDING = {"sliding_window": WINDOW, "use_sliding_window": True}

# Models whose layers are more than the plain decoder's. Rows are whole blocks of 32, but in FOLDER_FAMILIES.
FAMILIES = {
    "qwen3.5": _qwen3_5("qwen3_5_text", 160, 224, 48, 48, 256, **_TIED),
    "qwen3.5-moe": _qwen3_5(
        "qwen3_5_moe_text",
        *(96, None, 32, 32),
        num_experts=6,
        num_experts_per_tok=2,
        moe_intermediate_size=160,
        shared_expert_intermediate_size=96,
    ),
    "qwen3-moe": _sizes("qwen3_moe", 160, 224, 3, 1, norm_topk_prob=True, **_QWEN3_MOE),
    "gpt-oss": _sizes(
        "gpt_oss",
        *(160, 96, 6, 2, _yarn(truncate=False)),
        head_dim=64,
        sliding_window=WINDOW,
        num_local_experts=5,
        num_experts_per_tok=2,
    ),
    "gemma3": _gemma("gemma3_text", 160, 224, 2, 1, {"rope_type": "linear", "factor": 8.0}, "sf", head_dim=256),
    "gemma4": _gemma(
        "gemma4_text",
        *(160, 96, 2, 1, _PROPORTIONAL, "sfsf"),
        num_kv_shared_layers=2,
        use_double_wide_mlp=True,
        hidden_size_per_layer_input=96,
        vocab_size_per_layer_input=301,
    ),
    "gemma4-31b": _gemma(
        "gemma4_text",
        *(96, 160, 4, 2, _PROPORTIONAL, "sf"),
        head_dim=64,
        global_head_dim=128,
        attention_k_eq_v=True,
        num_global_key_value_heads=1,
        hidden_size_per_layer_input=0,
    ),
    "lfm2": _sizes("lfm2", 160, 330, 2, 1, block_multiple_of=32, **_LFM2),
    "ministral3": _sizes(
        "ministral3", 160, 224, 2, 1, _yarn(mscale=1.0, mscale_all_dim=0.5, llama_4_scaling_beta=0.4), head_dim=64
    ),
    "smollm3": _sizes("smollm3", 96, 160, 3, 1, num_hidden_layers=4),
    "granite": _sizes("granite", 160, 224, 2, 1, **_GRANITE, **_TIED),
    "phi3-window": _sizes("phi3", 160, 224, 2, 1, sliding_window=WINDOW),
}
# Those with settings that GGUF has no keys for.
FOLDER_FAMILIES = {
    "qwen3.5-uneven": _qwen3_5("qwen3_5_text", 120, 200, 32, 48, linear_conv_kernel_dim=3),
    "qwen3-moe-mixed": _sizes("qwen3_moe", 120, 200, 3, 1, mlp_only_layers=[0], **_SLIDING, **_QWEN3_MOE),
    "gemma3-27b": _gemma(
        "gemma3_text", 120, 200, 4, 2, {"rope_type": "default"}, "fs", head_dim=64, query_pre_attn_scalar=42
    ),
    "gemma4-unified": _gemma(
        "gemma4_unified_text", 120, 200, 2, 1, _PROPORTIONAL, "sf", head_dim=32, global_head_dim=64
    ),
    "lfm2-biased": _sizes(
        "lfm2", 144, 200, 3, 1, conv_bias=True, conv_L_cache=4, block_auto_adjust_ff_dim=False, **_LFM2
    ),
    "granite4": _sizes(
        "granitemoehybrid",
        *(128, 64, 2, 1),
        layer_types=["attention"] * 2,
        position_embedding_type="rope",
        num_local_experts=0,
        num_experts_per_tok=0,
        shared_intermediate_size=200,
        **_GRANITE,
    ),
    "mistral-window": _sizes("mistral", 120, 200, 3, 1, head_dim=64, sliding_window=WINDOW),
    "qwen2-window": _sizes("qwen2", 144, 200, 3, 1, max_window_layers=1, **_SLIDING),
}

_COMMON = {
    "num_hidden_layers": 2,
    "vocab_size": 301,
    "max_position_embeddings": 512,
    "rms_norm_eps": 5e-4,  # large enough to show beside the embeddings
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": None,
}


def configure(name, **changes):
    settings = copy.deepcopy(_COMMON | (CONFIGS | FAMILIES | FOLDER_FAMILIES)[name] | changes)
    for key in {"lfm2": ["rms_norm_eps"], "qwen3_5_moe_text": ["intermediate_size"]}.get(settings["model_type"], []):
        del settings[key]
    return transformers.AutoConfig.for_model(settings.pop("model_type"), **settings)


def _randomize(key, weight, kind, random):
    if key.endswith("bias"):
        weight.normal_(0, 0.5, generator=random)
    elif key.endswith("A_log"):
        weight.copy_(torch.linspace(-5, 0, len(weight)))  # memories from one token to a hundred
    elif key.endswith("sinks"):
        weight.uniform_(0, 4, generator=random)
    elif weight.ndim == 1:
        weight.uniform_(0.5, 1.5, generator=random)
    elif kind == "gpt_oss" and weight.ndim == 3:  # stored transposed; large enough to be clamped
        weight.normal_(0, (4 if "gate_up" in key else 0.1) * weight.shape[1] ** -0.5, generator=random)
    else:
        weight.normal_(0, weight.shape[-1] ** -0.5, generator=random)
    if kind.startswith(("gemma3", "qwen3_5")) and key.endswith("norm.weight") and "linear_attn" not in key:
        weight -= 1
    if kind.startswith("gemma4") and "k_norm" in key:  # its scores have no other scale
        weight *= len(weight) ** -0.5


def make(name, **changes):
    """The model of that name in f32. Every part of it moves the logits, whose spread is about 1."""
    config = configure(name, **changes)
    with no_init_weights():
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32, attn_implementation="eager")
    model.tie_weights()
    random = torch.Generator().manual_seed(1)
    for key, weight in conversion.weights(model.requires_grad_(False)):
        _randomize(key, weight, config.model_type, random)
    return model.eval()


def is_routed(model):
    return any("experts" in key for key, _ in model.named_parameters())


def routing_margins(model, ids):
    """By how much, at the least, each token's last expert beats the next."""
    if not is_routed(model):
        return np.full(len(ids), np.inf)
    with torch.no_grad():
        best = torch.stack(model(torch.tensor([ids]), output_router_logits=True).router_logits).sort(descending=True)
    used = model.config.num_experts_per_tok
    return (best.values[..., used - 1] - best.values[..., used]).amin(0).numpy()


def token_ids(model, count, after=()):
    """Seeded ids that follow those given, with the first and the last of the vocabulary among them.

    In a mixture, those for which rounding could change the choice of experts are drawn again.
    """
    size, random = model.config.vocab_size, np.random.default_rng(count)
    ids = [size - 1, 0, *random.integers(0, size, count).tolist()][:count]
    while (close := routing_margins(model, [*after, *ids])[len(after) :] < 0.06).any():
        ids = np.where(close, random.integers(0, size, count), ids).tolist()
    return ids


def logits(model, ids, **options):
    with torch.no_grad():
        return model(torch.tensor([ids]), use_cache=bool(options), **options).logits[0].numpy()


def exchange(model, history, count, tokens=5):
    """A prompt that adds about `count` ids to `history`, and the (id, logprob)s of a greedy reply with no near tie."""
    for length in itertools.count(count):
        prompt, reply, margins = [*history, *token_ids(model, length, history)], [], []
        for _ in range(tokens):
            best = torch.tensor(logits(model, prompt + [id for id, _ in reply])[-1]).log_softmax(0).topk(2)
            reply.append((best.indices[0].item(), best.values[0].item()))
            margins.append(best.values[0] - best.values[1])
        if min(*margins, *routing_margins(model, prompt + [id for id, _ in reply])) > 0.02:
            return prompt, reply


def rounded(values, kind):
    """The nearest values of a GGUF type, by the `gguf` package. A row's last block is padded."""
    kind, width = Type[kind.upper()], values.shape[-1]
    padded = torch.nn.functional.pad(values, (0, -width % gguf.GGML_QUANT_SIZES[kind][0])).contiguous().numpy()
    return torch.tensor(gguf.dequantize(gguf.quantize(padded, kind), kind), dtype=torch.float32)[..., :width]


class RoundingCache(transformers.DynamicCache):
    """Holds keys in one GGUF type and values in another."""

    def __init__(self, *kinds):
        super().__init__()
        self.kinds = kinds

    def update(self, keys, values, *more, **named):
        return super().update(*map(rounded, (keys, values), self.kinds), *more, **named)


def write_safetensors(model, folder, dtype=torch.float32, sharded=False, fused=False):
    """Returns the f32 model whose weights are those stored. `fused`: Qwen's experts are stacked, as in memory."""
    model = copy.deepcopy(model)
    for weight in model.parameters():
        weight.data = weight.data.to(dtype)
    model.save_pretrained(folder, max_shard_size="400KB" if sharded else "10GB", save_original_format=not fused)
    for weight in model.parameters():
        weight.data = weight.data.float()
    return model


def write_mxfp4(model, folder):
    """Stores gpt-oss as it is published, and returns the model with `transformers`' reading of those experts."""
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    model = write_safetensors(model, folder)
    tensors = safetensors.torch.load((folder / "model.safetensors").read_bytes())
    for key, weight in model.named_parameters():
        if weight.ndim == 3:
            blocks = gguf.quantize(tensors.pop(key).mT.contiguous().numpy(), Type.MXFP4)
            blocks = torch.tensor(blocks).unflatten(-1, (-1, 17))
            codes = torch.cat([blocks[..., 1:] & 15, blocks[..., 1:] >> 4], -1)
            packed = codes[..., ::2] | codes[..., 1::2] << 4, blocks[..., 0].contiguous()
            tensors[f"{key}_blocks"], tensors[f"{key}_scales"] = packed
            weight.data = convert_moe_packed_tensors(*packed, dtype=torch.float32)
    safetensors.torch.save_file(tensors, folder / "model.safetensors")
    settings = model.config.to_dict() | {"quantization_config": {"quant_method": "mxfp4"}}
    (folder / "config.json").write_text(json.dumps(settings))
    return model


# ---- GGUF ----


# The types that the `gguf` package reads but cannot write: the offset of a block's f16 scales, and the ratio between
# them that centres its values on zero.
_SCALES = {Type.Q2_K: (80, [1, 1.5]), Type.Q3_K: (108, [1]), Type.Q4_K: (0, [1, 7.5]), Type.Q5_K: (0, [1, 15.5])}
_SCALES |= {Type.Q6_K: (208, [1]), Type.IQ4_NL: (0, [1]), Type.IQ4_XS: (0, [1])}


def _random_blocks(values, kind, random):
    """Blocks with the shape and spread of `values`."""
    (at, scales), (count, size) = _SCALES[kind], gguf.GGML_QUANT_SIZES[kind]
    blocks = random.integers(0, 256, (values.size // count, size), np.uint8)
    scales = np.array(scales) * random.uniform(0.5, 1.5, (len(blocks), 1))
    for _ in range(2):
        blocks[:, at : at + 2 * scales.shape[1]] = scales.astype(np.float16).view(np.uint8)
        scales *= values.std() / gguf.dequantize(blocks, kind).std()
    return blocks.reshape(*values.shape[:-1], -1)


def write_gguf(model, path, types=("F32",), split=False, edit=None):
    """Writes the matrices in each of `types` in turn, and returns the paths of the parts.

    `edit` may change the GGUFWriter first, to add a tokenizer for one. K- and IQ-quant matrices get new random
    values, so take the weights of such a file from read_gguf.
    """
    writer = gguf.GGUFWriter(path, conversion.architecture(model.config), split_max_tensors=7 if split else 0)
    conversion.add_settings(writer, model)
    kinds, random = itertools.cycle(types), np.random.default_rng(1)
    for name, weight, places in conversion.tensors(model):
        values = conversion.stored_values(model.config, name, weight).ravel()[places]
        kind = Type[next(kinds)] if conversion.is_matrix(name, values) else Type.F32
        if kind == Type.MXFP4 and "_exps" not in name:
            kind = Type.Q8_0
        data = _random_blocks(values, kind, random) if kind in _SCALES else gguf.quantize(values, kind)
        writer.add_tensor(name, data, raw_dtype=kind)
    if edit:
        edit(writer)
    if gguf.Keys.Tokenizer.MODEL not in writer.kv_data[0]:
        writer.add_tokenizer_model("none")
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return writer.format_shard_names(path)


def read_gguf(model, paths):
    """A copy of `model` with the `gguf` package's dequantization of these parts as its weights."""
    model = copy.deepcopy(model)
    stored = {tensor.name: tensor for path in paths for tensor in gguf.GGUFReader(path).tensors}
    for name, weight, places in conversion.tensors(model):
        if conversion.is_matrix(name, places):
            weight.numpy().reshape(-1)[places] = gguf.dequantize(stored[name].data, stored[name].tensor_type)
    return model


# ---- Forms ----

# name: (dtype, sharded, fused) of a folder, or (types, split) of GGUF
FORMS = {
    "f32": (torch.float32, False),
    "bf16-sharded": (torch.bfloat16, True),
    "f16": (torch.float16, False),
    "f16-fused": (torch.float16, False, True),
    "gguf-floats": (FLOATS, False),
    "gguf-split": (("F16",), True),
    "gguf-32s": (("Q4_0", "Q8_0", "Q4_0", "Q5_1"), False),
    "gguf-mxfp4": (("MXFP4",), False),
    "gguf-mixed": ((*BLOCKS, *FLOATS), False),
    "gguf-mixed-small": (("Q2_K", "IQ4_XS", "Q3_K", "IQ4_NL"), False),
    "gguf-mixed-split": ((*reversed(BLOCKS), "F16"), True),
} | {f"gguf-{kind}": ((kind,), False) for kind in BLOCKS}


def write(model, form, folder):
    """Stores the model in one of FORMS, or "mxfp4". Returns a path that opens it, and the f32 model that has those weights."""
    folder.mkdir(parents=True, exist_ok=True)
    if form == "mxfp4":
        return folder, write_mxfp4(model, folder)
    if not form.startswith("gguf"):
        return folder, write_safetensors(model, folder, *FORMS[form])
    parts = write_gguf(model, folder / "model.gguf", *FORMS[form])
    return parts[0], read_gguf(model, parts)
