"""Small seeded random `transformers` models, written as safetensors and as llama.cpp's converter writes GGUF."""

import copy
import itertools

import gguf
import numpy as np
import torch
import transformers
from gguf import GGMLQuantizationType as Type
from transformers.initialization import no_init_weights

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()

SWITCH = 48  # LongRoPE's, in tokens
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
_COMMON = {
    "num_hidden_layers": 2,
    "vocab_size": 301,
    "max_position_embeddings": 512,
    "rms_norm_eps": 5e-4,  # large enough to show beside the embeddings
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": None,
}


def make(name, **changes):
    """The model CONFIGS[name] in f32. Every part of it moves the logits, whose spread is about 1."""
    settings = copy.deepcopy(_COMMON | CONFIGS[name] | changes)
    config = transformers.AutoConfig.for_model(settings.pop("model_type"), **settings)
    with no_init_weights():
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32, attn_implementation="eager")
    model.tie_weights()
    random = torch.Generator().manual_seed(1)
    for key, weight in model.requires_grad_(False).named_parameters():
        if weight.ndim == 2:
            weight.normal_(0, weight.shape[1] ** -0.5, generator=random)
        elif key.endswith(".bias"):
            weight.normal_(0, 0.5, generator=random)
        else:
            weight.uniform_(0.5, 1.5, generator=random)
    return model.eval()


def token_ids(model, count):
    """Seeded ids, with the first and the last of the vocabulary among them."""
    size = model.config.vocab_size
    return [size - 1, 0, *np.random.default_rng(count).integers(0, size, count).tolist()][:count]


def logits(model, ids, **options):
    with torch.no_grad():
        return model(torch.tensor([ids]), use_cache=bool(options), **options).logits[0].numpy()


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


def head_size(config):
    return getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads


def write_safetensors(model, folder, dtype=torch.float32, sharded=False):
    """Returns the f32 model whose weights are those stored."""
    model = copy.deepcopy(model)
    for weight in model.parameters():
        weight.data = weight.data.to(dtype)
    model.save_pretrained(folder, max_shard_size="400KB" if sharded else "10GB")
    for weight in model.parameters():
        weight.data = weight.data.float()
    return model


# ---- GGUF ----


def architecture(config):
    return {"mistral": "llama"}.get(config.model_type, config.model_type)


def _gguf_weights(model):
    """Each parameter, its GGUF name, and which of its rows each row of that file holds."""
    config, size = model.config, head_size(model.config)
    arch = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture(config))
    names = gguf.get_tensor_name_map(arch, config.num_hidden_layers)
    for key, weight in model.named_parameters():
        order = np.arange(len(weight))
        if architecture(config) == "llama" and (".q_proj." in key or ".k_proj." in key):
            order = order.reshape(-1, 2, size // 2).transpose(0, 2, 1).ravel()  # a head's two halves, interleaved
        yield weight, names.get_name(key, try_suffixes=(".weight", ".bias")), order


def _random_blocks(values, kind, random):
    """K-quant blocks with the shape and spread of `values`. The `gguf` package reads these types but writes none."""
    # The offset of the block's f16 scales, and the ratio between them that centres its values on zero.
    at, scales = {Type.Q4_K: (0, [1, 7.5]), Type.Q5_K: (0, [1, 15.5]), Type.Q6_K: (208, [1])}[kind]
    blocks = random.integers(0, 256, (values.size // 256, gguf.GGML_QUANT_SIZES[kind][1]), np.uint8)
    scales = np.array(scales) * random.uniform(0.5, 1.5, (len(blocks), 1))
    for _ in range(2):
        blocks[:, at : at + 2 * scales.shape[1]] = scales.astype(np.float16).view(np.uint8)
        scales *= values.std() / gguf.dequantize(blocks, kind).std()
    return blocks.reshape(len(values), -1)


def _add_rotary(writer, model):
    config, rope = model.config, model.config.rope_parameters
    kind, rotary = rope["rope_type"], model.model.rotary_emb
    channels = 2 * len(rotary.original_inv_freq)
    writer.add_rope_freq_base(rope["rope_theta"])
    if architecture(config) in ("llama", "phi3"):
        writer.add_rope_dimension_count(channels)
    if kind in ("linear", "yarn"):
        writer.add_rope_scaling_type(gguf.RopeScalingType(kind))
        writer.add_rope_scaling_factor(rope["factor"])
    if kind in ("yarn", "longrope"):
        writer.add_rope_scaling_orig_ctx_len(rope["original_max_position_embeddings"])
    if kind == "llama3":
        plain = rope["rope_theta"] ** (-np.arange(0, channels, 2) / channels)
        writer.add_tensor("rope_freqs.weight", (plain / rotary.original_inv_freq.numpy()).astype(np.float32))
    if kind == "longrope":
        writer.add_rope_scaling_attn_factors(rotary.attention_scaling)
        for regime in ("long", "short"):
            writer.add_tensor(f"rope_factors_{regime}.weight", np.array(rope[f"{regime}_factor"], np.float32))


def _add_sizes(writer, config):
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    if getattr(config, "head_dim", None):
        writer.add_key_length(config.head_dim)
        writer.add_value_length(config.head_dim)
    if config.model_type == "phi3":
        writer.add_sliding_window(config.sliding_window or 0)


def write_gguf(model, path, types=("F32",), split=False, edit=None):
    """Writes the matrices in each of `types` in turn, and returns the paths of the parts.

    `edit` may change the GGUFWriter first, to add a tokenizer for one. K-quant matrices get new random values, so
    take the weights of such a file from read_gguf.
    """
    writer = gguf.GGUFWriter(path, architecture(model.config), split_max_tensors=7 if split else 0)
    _add_sizes(writer, model.config)
    _add_rotary(writer, model)
    kinds, random = itertools.cycle(types), np.random.default_rng(1)
    for weight, name, order in _gguf_weights(model):
        values = weight.detach().numpy()[order]
        kind = Type[next(kinds)] if values.ndim == 2 else Type.F32
        data = _random_blocks(values, kind, random) if kind.name.endswith("_K") else gguf.quantize(values, kind)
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
    for weight, name, order in _gguf_weights(model):
        values = gguf.dequantize(stored[name].data, stored[name].tensor_type)
        weight.data[order] = torch.tensor(values)
    return model


# ---- Forms ----

# name: (dtype, sharded) of a folder, or (types, split) of GGUF
FORMS = {
    "f32": (torch.float32, False),
    "bf16-sharded": (torch.bfloat16, True),
    "gguf-floats": (FLOATS, False),
    "gguf-split": (("F16",), True),
    "gguf-mixed": ((*BLOCKS, *FLOATS), False),
    "gguf-mixed-split": ((*reversed(BLOCKS), "F16"), True),
} | {f"gguf-{kind}": ((kind,), False) for kind in BLOCKS}


def write(model, form, folder):
    """Stores the model in one of FORMS. Returns a path that opens it, and the f32 model that has those weights."""
    folder.mkdir(parents=True, exist_ok=True)
    if not form.startswith("gguf"):
        return folder, write_safetensors(model, folder, *FORMS[form])
    parts = write_gguf(model, folder / "model.gguf", *FORMS[form])
    return parts[0], read_gguf(model, parts)
