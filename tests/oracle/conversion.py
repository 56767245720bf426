"""What llama.cpp's converter makes of a `transformers` model: its GGUF settings, and its tensors' names and layouts."""

import gguf
import numpy as np

ARCHITECTURES = {
    "mistral": "llama",
    "ministral3": "mistral3",
    "qwen3_moe": "qwen3moe",
    "qwen3_5_text": "qwen35",
    "qwen3_5_moe_text": "qwen35moe",
    "gpt_oss": "gpt-oss",
    "gemma3_text": "gemma3",
    "gemma4_text": "gemma4",
    "gemma4_unified_text": "gemma4",
    "granitemoehybrid": "granite",
}
PERMUTED = ("llama", "mistral3", "smollm3", "granite")


def architecture(config):
    return ARCHITECTURES.get(config.model_type, config.model_type)


def head_size(config):
    return getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads


def weights(model):
    """The parameters, and the one buffer that is stored with them."""
    yield from model.named_parameters()
    yield from ((key, value) for key, value in model.named_buffers() if key.endswith("layer_scalar"))


# ---- Tensors ----


def _tile_value_heads(config, key, places):
    """Puts the first value head of each key head first, then the second of each, and so on."""
    axis = 1 if "out_proj" in key else 0
    shared = "in_proj_qkv" in key or "conv1d" in key
    start = 2 * config.linear_num_key_heads * config.linear_key_head_dim if shared else 0
    order = np.arange(places.shape[axis])
    repeats = config.linear_num_value_heads // config.linear_num_key_heads
    order[start:] = order[start:].reshape(config.linear_num_key_heads, repeats, -1).swapaxes(0, 1).ravel()
    return places.take(order, axis)


def _split_experts(config, key, places):
    stem, suffix = (key.removesuffix("_bias"), ".bias") if key.endswith("_bias") else (key, ".weight")
    if config.model_type == "gpt_oss" and places.ndim == 3:
        places = places.swapaxes(1, 2)
    if "gate_up" not in key:
        return [(stem + suffix, places)]
    halves = (places[:, ::2], places[:, 1::2]) if config.model_type == "gpt_oss" else np.split(places, 2, axis=1)
    return [(stem.replace("gate_up", part) + suffix, half) for part, half in zip(("gate", "up"), halves, strict=True)]


def _lay_out(config, key, places):
    if ".experts." in key:
        return _split_experts(config, key, places)
    if architecture(config) in PERMUTED and (".q_proj." in key or ".k_proj." in key):  # a head's halves, interleaved
        places = places[np.arange(len(places)).reshape(-1, 2, head_size(config) // 2).swapaxes(1, 2).ravel()]
    if "linear_attn" in key and ".norm." not in key:
        places = _tile_value_heads(config, key, places)
    if places.ndim == 3 or "shared_expert_gate" in key:
        places = places.squeeze()
    if key.endswith(("sinks", "layer_scalar")):
        key += ".weight"
    return [(key.replace("dt_bias", "dt_proj.bias"), places)]


def name_map(config):
    arch = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture(config))
    return gguf.get_tensor_name_map(arch, config.num_hidden_layers)


def tensors(model):
    """Each tensor's name, the weight that it comes from, and the flat index in that weight of each of its values."""
    config, names = model.config, name_map(model.config)
    for key, weight in weights(model):
        for part, places in _lay_out(config, key, np.arange(weight.numel()).reshape(weight.shape)):
            yield names.get_name(part, try_suffixes=(".weight", ".bias")), weight.data, places


def is_matrix(name, values):
    """Whether a tensor may have a type other than F32."""
    return values.ndim > 1 and not name.endswith((".bias", "conv.weight", "conv1d.weight", "ffn_gate_inp.weight"))


def stored_values(config, name, weight):
    if name.endswith("ssm_a"):
        return -weight.exp().numpy()
    shifted = architecture(config) in ("gemma3", "qwen35", "qwen35moe") and "ssm_norm" not in name
    return weight.numpy() + 1 if shifted and name.endswith("norm.weight") else weight.numpy()


# ---- Settings ----


def _add_rotary(writer, model, config):
    rope = config.rope_parameters.get("full_attention", config.rope_parameters)
    kind, rotary = rope["rope_type"], model.model.rotary_emb
    channels = int(head_size(config) * (1 if kind == "proportional" else rope.get("partial_rotary_factor", 1)))
    writer.add_rope_freq_base(rope["rope_theta"])
    if "sliding_attention" in config.rope_parameters:
        writer.add_rope_freq_base_swa(config.rope_parameters["sliding_attention"]["rope_theta"])
    if architecture(config) in (*PERMUTED, "phi3", "qwen35", "qwen35moe", "gemma4"):
        writer.add_rope_dimension_count(channels)
    if "mrope_section" in rope:
        writer.add_rope_dimension_sections([*rope["mrope_section"], 0])
    if kind in ("linear", "yarn"):
        writer.add_rope_scaling_type(gguf.RopeScalingType(kind))
        writer.add_rope_scaling_factor(rope["factor"])
    if kind in ("yarn", "longrope"):
        writer.add_rope_scaling_orig_ctx_len(rope["original_max_position_embeddings"])
    for key, add in {
        "mscale_all_dim": writer.add_rope_scaling_yarn_log_mul,
        "llama_4_scaling_beta": writer.add_attn_temperature_scale,
    }.items():
        if key in rope:
            add(rope[key])
    if kind == "llama3":
        plain = rope["rope_theta"] ** (-np.arange(0, channels, 2) / channels)
        writer.add_tensor("rope_freqs.weight", (plain / rotary.original_inv_freq.numpy()).astype(np.float32))
    if kind == "proportional":
        writer.add_tensor("rope_freqs.weight", np.where(rotary.full_attention_inv_freq, 1, 1e30).astype(np.float32))
    if kind == "longrope":
        writer.add_rope_scaling_attn_factors(rotary.attention_scaling)
        for regime in ("long", "short"):
            writer.add_tensor(f"rope_factors_{regime}.weight", np.array(rope[f"{regime}_factor"], np.float32))


def _add_qwen35(writer, model):
    config = model.config
    writer.add_ssm_conv_kernel(config.linear_conv_kernel_dim)
    writer.add_ssm_state_size(config.linear_key_head_dim)
    writer.add_ssm_group_count(config.linear_num_key_heads)
    writer.add_ssm_time_step_rank(config.linear_num_value_heads)
    writer.add_ssm_inner_size(config.linear_num_value_heads * config.linear_value_head_dim)
    writer.add_full_attention_interval(config.layer_types.index("full_attention") + 1)


def _add_gemma3(writer, model):
    if (period := model.config.layer_types.index("full_attention") + 1) != 6:
        writer.add_sliding_window_pattern(period)


def _add_gemma4(writer, model):
    config, local_size = model.config, model.model.layers[0].self_attn.head_dim
    writer.add_sliding_window_pattern([kind == "sliding_attention" for kind in config.layer_types])
    writer.add_shared_kv_layers(config.num_kv_shared_layers)
    writer.add_embedding_length_per_layer_input(config.hidden_size_per_layer_input)
    writer.add_key_length_swa(local_size)
    writer.add_value_length_swa(local_size)
    writer.add_rope_dimension_count_swa(local_size)


_EXTRAS = {"qwen35": _add_qwen35, "qwen35moe": _add_qwen35, "gemma3": _add_gemma3, "gemma4": _add_gemma4}

# The GGUFWriter's method for each setting that is copied where a model has it.
_COPIED = {
    "vocab_size": "vocab_size",
    "max_position_embeddings": "context_length",
    "num_hidden_layers": "block_count",
    "hidden_size": "embedding_length",
    "num_attention_heads": "head_count",
    "rms_norm_eps": "layer_norm_rms_eps",
    "norm_eps": "layer_norm_rms_eps",
    "final_logit_softcapping": "final_logit_softcapping",
    "num_experts": "expert_count",
    "num_experts_per_tok": "expert_used_count",
    "moe_intermediate_size": "expert_feed_forward_length",
    "shared_expert_intermediate_size": "expert_shared_feed_forward_length",
    "conv_L_cache": "shortconv_l_cache",
    "attention_multiplier": "attention_scale",
    "embedding_multiplier": "embedding_scale",
    "residual_multiplier": "residual_scale",
    "logits_scaling": "logit_scale",
}


def _one_or_each(values):
    return values if len(set(values)) > 1 else values[0]


def add_settings(writer, model):
    layers = list(model.config.per_layer_config)
    config, arch = layers[-1], architecture(model.config)  # Gemma 4's last layer has the heads that the keys are about
    for key, method in _COPIED.items():
        if getattr(config, key, None):
            getattr(writer, f"add_{method}")(getattr(config, key))
    if getattr(config, "head_dim", None):
        writer.add_key_length(config.head_dim)
        writer.add_value_length(config.head_dim)
    if arch in ("phi3", "gemma3", "gemma4", "gpt-oss"):
        writer.add_sliding_window(config.sliding_window or 0)
    if arch == "gpt-oss":
        writer.add_expert_feed_forward_length(config.intermediate_size)

    kv_heads = [
        0 if hasattr(ours, "conv") else own.num_key_value_heads
        for ours, own in zip(model.model.layers, layers, strict=True)
    ]
    writer.add_head_count_kv(_one_or_each(kv_heads))
    downs = [weight for key, weight in weights(model) if key.endswith(("mlp.down_proj.weight", "w2.weight"))]
    if downs or hasattr(config, "intermediate_size"):
        writer.add_feed_forward_length(_one_or_each([down.shape[1] for down in downs] or [config.intermediate_size]))
    _add_rotary(writer, model, config)
    if arch in _EXTRAS:
        _EXTRAS[arch](writer, model)
