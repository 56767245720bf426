"""Settings, as they are saved today and as they were published, describe the model that `transformers` builds.

No GPU is used. test_families.py checks what the other families' tensors compute.
"""

import json

import conversion
import gguf
import models
import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from file_kit import edit_json, edit_weights, folder_of, make, shapes_of, write_holes
from runners import FORMAT, UNSUPPORTED

# ---- Tensors ----


def expected_tensors(model):
    """A plain decoder's weights in the order of dn_description and dn_role, each with whether it has rotary pairs."""
    ends = [model.model.embed_tokens, model.model.norm, *[model.lm_head] * (not model.config.tie_word_embeddings)]
    yield from ((end.weight, False) for end in ends)
    size = conversion.head_size(model.config)
    for layer in model.model.layers:
        named = dict(layer.named_parameters())
        if "mlp.gate_up_proj.weight" in named:
            rows = [model.config.num_attention_heads * size, *[model.config.num_key_value_heads * size] * 2]
            for part, weight in zip("qkv", named["self_attn.qkv_proj.weight"].split(rows), strict=True):
                named[f"self_attn.{part}_proj.weight"] = weight
            named["mlp.gate_proj.weight"], named["mlp.up_proj.weight"] = named["mlp.gate_up_proj.weight"].chunk(2)
        attention = [f"{part}_proj.{kind}" for kind in ("weight", "bias") for part in "qkv"]
        attention += ["q_norm.weight", "k_norm.weight", "o_proj.weight", "o_proj.bias"]
        keys = ["input_layernorm.weight", *(f"self_attn.{key}" for key in attention), "post_attention_layernorm.weight"]
        keys += [f"mlp.{part}_proj.weight" for part in ("gate", "up", "down")]
        yield from ((named[key], "q_proj" in key or "k_proj" in key) for key in keys if key in named)


def described_tensors(found, data):
    at = 0
    for name, rows, cols in filter(None, found["tensors"]):
        block, size = gguf.GGML_QUANT_SIZES[models.Type[name]]
        raw = data[at : (at := at + rows * cols // block * size)].reshape(rows, -1)
        yield gguf.dequantize(raw, models.Type[name])


@pytest.mark.parametrize(
    "name, form",
    [(name, form) for name in models.CONFIGS for form in ("bf16-sharded", "gguf-floats") if "wide" not in name]
    + [("llama3", "f32"), ("phi3.5", "gguf-split"), ("phi4-wide", "gguf-mixed"), ("llama-wide", "gguf-mixed-split")],
)
def test_plain_decoders(model_probe, tmp_path, name, form):
    path, reference = models.write(make(name), form, tmp_path / "modèle à moi")
    found, config = model_probe.open(path, tmp_path / "bytes"), reference.config
    sizes = "num_hidden_layers hidden_size intermediate_size num_attention_heads num_key_value_heads"
    size = conversion.head_size(config)
    assert found["sizes"] == [*(getattr(config, key) for key in sizes.split()), size, config.vocab_size]
    assert sum(found["types"].values()) == (tmp_path / "bytes").stat().st_size
    assert "no tokenizer" in found["text"]
    check_settings(found, reference)
    described = described_tensors(found, np.fromfile(tmp_path / "bytes", np.uint8))
    for actual, (expected, paired) in zip(described, expected_tensors(reference), strict=True):
        if paired and found["interleaved"]:
            actual = actual.reshape(-1, size // 2, 2, expected[0].numel()).swapaxes(1, 2).reshape(actual.shape)
        assert np.array_equal(actual, np.atleast_2d(expected.numpy()))


# ---- Settings ----


def check_rotary(found, decoder, index):
    """Compares with the rotary layer that `transformers` builds, after a short sequence and after a long one."""
    config, rope, prefix, named = decoder.config, decoder.config.rope_parameters, "", {}
    if not getattr(decoder.layers[index].self_attn, "use_rope", True) or decoder.rotary_emb is None:
        assert found["frequencies"] == [[], []]
        return
    if "full_attention" in rope:
        kind = config.layer_types[index]
        rope, prefix, named = rope[kind], f"{kind}_", {"layer_type": kind}
    rotary = type(decoder.rotary_emb)(config)
    switch = rope["original_max_position_embeddings"] if rope["rope_type"] == "longrope" else 0
    assert found["long_after"] == switch
    assert found["gain"] == pytest.approx(getattr(rotary, f"{prefix}attention_scaling"), rel=1e-6)
    assert found["growth"] == pytest.approx(rope.get("llama_4_scaling_beta", 0))
    assert not found["growth"] or found["growth_period"] == rope["original_max_position_embeddings"]
    for frequencies, length in zip(found["frequencies"], (max(switch, 1), switch + 1), strict=True):
        rotary(torch.zeros(1), torch.arange(length)[None], **named)
        np.testing.assert_allclose(frequencies, getattr(rotary, f"{prefix}inv_freq"), 1e-5, 1e-29, equal_nan=False)


def check_settings(found, model):
    decoder = model.get_decoder()
    config = decoder.config
    assert found["architecture"] == conversion.architecture(config)
    assert found["max_context"] == config.max_position_embeddings
    assert found["epsilon"] == pytest.approx(getattr(config, "norm_eps", None) or config.rms_norm_eps)
    head = 0 if model.lm_head.weight is decoder.embed_tokens.weight else model.lm_head.weight.numel()
    assert found["parameters"] == sum(weight.numel() for _, weight in conversion.weights(decoder)) + head
    factors = {
        "embedding_multiplier": getattr(decoder.embed_tokens, "scalar_embed_scale", 1),
        "residual_multiplier": 1,
        "logits_scaling": 1,
        "final_logit_softcapping": 0,
        "swiglu_alpha": 0,
        "swiglu_limit": 0,
    }
    factors = {key: getattr(config, key, None) or usual for key, usual in factors.items()}
    factors["logits_scaling"] **= -1
    assert found["factors"] == pytest.approx(list(factors.values()))
    for index, (ours, layer) in enumerate(zip(found["attention"], decoder.layers, strict=True)):
        assert bool(ours) == hasattr(layer, "self_attn")
        if ours:
            window = getattr(layer.self_attn, "sliding_window", getattr(config, "sliding_window", 0)) or 0
            assert ours["window"] == (window if window < config.max_position_embeddings else 0)
            assert ours["scale"] == pytest.approx(layer.self_attn.scaling)
            check_rotary(ours, decoder, index)


@pytest.mark.parametrize(
    "name, form",
    [(name, form) for name in models.FAMILIES for form in ("bf16-sharded", "gguf-split")]
    + [(name, "f32") for name in models.FOLDER_FAMILIES],
)
def test_families(model_probe, tmp_path, name, form):
    path, reference = models.write(make(name), form, tmp_path)
    check_settings(model_probe.open(path), reference)


def hollow(folder, settings, rename=lambda key: key, more=()):
    """Writes these settings, and a file of holes in the shapes that `transformers` gives them. Returns that model."""
    (folder / "config.json").write_text(json.dumps(settings))
    config = transformers.AutoConfig.from_pretrained(folder)
    auto = transformers.AutoModelForImageTextToText if "text_config" in settings else transformers.AutoModelForCausalLM
    with torch.device("meta"):
        model = auto.from_config(config)
    shapes = {rename(key): shape for key, shape in shapes_of(model).items()}
    write_holes(folder / "model.safetensors", shapes | dict(more))
    return model


def older(name, changes, *drop):
    """A test model's settings without the keys that newer versions of `transformers` add."""
    settings = models.configure(name).to_dict()
    return {key: value for key, value in settings.items() if key not in ("layer_types", *drop)} | changes


@pytest.mark.parametrize(
    "name, changes",
    [
        ("llama3", {}),
        ("llama3", {"rope_theta": 500000, "rope_scaling": None}),
        ("llama3", {"rope_scaling": {"type": "linear", "factor": 2}}),
        ("llama3", {"rope_theta": 3e4, "rope_scaling": models.CONFIGS["llama3"]["rope_parameters"]}),
        ("qwen2", {"rope_theta": 1e6, "rope_scaling": {"type": "yarn", "factor": 4.0}}),
        ("qwen2", {"rope_scaling": {"type": "yarn", "factor": 2, "attention_factor": 1.5, "beta_fast": 8}}),
        ("qwen2", {"rope_scaling": {"type": "yarn", "factor": 2, "truncate": False}}),
        ("phi4-mini", {"partial_rotary_factor": 0.75, "rope_scaling": None}),
        ("phi3.5", {"rope_scaling": {"type": "su", "short_factor": [1] * 48, "long_factor": [3.5] * 48}}),
        (
            "phi3.5",
            {"rope_scaling": {"type": "longrope", "factor": 3, "short_factor": [2] * 48, "long_factor": [4] * 48}},
        ),
    ],
)
def test_older_rope_settings(model_probe, tmp_path, name, changes):
    model = hollow(tmp_path, older(name, changes, "rope_parameters"))
    check_settings(model_probe.open(tmp_path), model)


_ONE_LAYER = {"vision_config": {"num_hidden_layers": 1, "depth": 1}}


def multimodal(kind, text, **more):
    return {"model_type": kind, "text_config": text} | _ONE_LAYER | more


# In the manner of each family's published config.json: older keys, and others left to their defaults.
PUBLISHED = {
    "gemma3-1b": older(
        "gemma3",
        {"rope_theta": 1e6, "rope_local_base_freq": 2e4, "rope_scaling": None, "sliding_window_pattern": 2},
        "rope_parameters",
    ),
    "gemma3-4b": multimodal(
        "gemma3",
        {"hidden_size": 2560, "intermediate_size": 10240, "model_type": "gemma3_text", "num_hidden_layers": 7}
        | {"rope_scaling": {"factor": 8.0, "rope_type": "linear"}, "sliding_window": 1024},
    ),
    "gemma4-e2b": multimodal(
        "gemma4",
        older("gemma4", {"global_head_dim": 128, "num_global_key_value_heads": None}, "per_layer_config")
        | {"layer_types": ["sliding_attention", "full_attention"] * 2},
    ),
    "gemma4-31b": multimodal(
        "gemma4",
        older(
            "gemma4-31b",
            {"num_global_key_value_heads": 1, "num_hidden_layers": 8},
            "per_layer_config",
            "rope_parameters",
        )
        | {"use_bidirectional_attention": "vision"},
    ),
    "qwen3.5": multimodal(
        "qwen3_5",
        older(
            "qwen3.5",
            {"full_attention_interval": 2, "mtp_num_hidden_layers": 1, "eos_token_id": 7},
            "partial_rotary_factor",
        ),
        tie_word_embeddings=True,
    ),
    "qwen3.5-moe": multimodal("qwen3_5_moe", older("qwen3.5-moe", {"num_hidden_layers": 4}, "head_dim")),
    "qwen3-moe": older("qwen3-moe", {"num_experts": 9, "decoder_sparse_step": 2}, "num_local_experts"),
    "gpt-oss": older(
        "gpt-oss",
        {
            "rope_theta": 150000,
            "rope_scaling": {"rope_type": "yarn", "factor": 32.0, "truncate": False},
            "swiglu_limit": 5.0,
        },
        *("rope_parameters", "swiglu_alpha"),
    ),
    "gpt-oss-defaults": older("gpt-oss", {}, "rope_parameters", "attention_bias", "sliding_window", "head_dim"),
    "lfm2": older(
        "lfm2",
        {"full_attn_idxs": [0, 2], "block_ff_dim": 1000, "block_ffn_dim_multiplier": 1.3, "tie_embedding": False},
        *("rope_parameters", "intermediate_size", "tie_word_embeddings"),
    ),
    "lfm2-vl": multimodal("lfm2_vl", older("lfm2", {"full_attn_idxs": [1], "block_multiple_of": 64})),
    "ministral3": multimodal("mistral3", older("ministral3", {}), tie_word_embeddings=False),
    "ministral3-defaults": older("ministral3", {}, "rope_parameters", "head_dim"),
    "mistral-small": multimodal("mistral3", older("mistral", {"rope_theta": 1e9}, "rope_parameters")),
    "smollm3": older(
        "smollm3", {"no_rope_layer_interval": 2}, "no_rope_layers", "rope_parameters", "tie_word_embeddings"
    ),
    "smollm3-window": older(
        "smollm3", {"no_rope_layers": [1, 0, 0, 1], "use_sliding_window": True, "sliding_window": 9}
    ),
    "granite-defaults": older("granite", {}, "attention_multiplier", "logits_scaling"),
    "granite4-no-rotary": older("granite4", {"layer_types": ["attention"] * 2, "position_embedding_type": "nope"}),
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_published_settings(model_probe, tmp_path, name):
    model = hollow(tmp_path, PUBLISHED[name])
    check_settings(model_probe.open(tmp_path), model)


@pytest.mark.parametrize("name", ["gemma3-4b", "ministral3"])
def test_the_older_order_of_a_multimodal_model(model_probe, tmp_path, name):
    def rename(key):
        key = key.replace("lm_head", "language_model.lm_head").replace("model.language_model", "language_model.model")
        return key.removeprefix("model.")

    model = hollow(tmp_path, PUBLISHED[name], rename)
    check_settings(model_probe.open(tmp_path), model)


@pytest.mark.parametrize(
    "name, spare",
    [("qwen3.5", "mtp.fc.weight"), ("gemma4-e2b", "model.language_model.layers.3.self_attn.k_norm.weight")],
)
def test_tensors_that_text_does_not_use(model_probe, tmp_path, name, spare):
    model = hollow(tmp_path, PUBLISHED[name], more=[(spare, [128])])
    found = model_probe.open(tmp_path)
    check_settings(found, model)
    assert model.config.text_config.eos_token_id in found["stops"]


def test_layers_that_predict_further_tokens(model_probe, tmp_path):
    def edit(writer):
        writer.add_block_count(3)
        writer.add_nextn_predict_layers(1)
        writer.add_array("qwen35.attention.recurrent_layers", [True, False, False])
        writer.add_full_attention_interval(9)
        writer.add_tensor("blk.2.nextn.enorm.weight", np.ones(160, np.float32))

    check_settings(
        model_probe.open(*models.write_gguf(make("qwen3.5"), tmp_path / "a.gguf", edit=edit)), make("qwen3.5")
    )


def test_gemma_3_27b_in_gguf_is_known_by_its_layers(model_probe, tmp_path):
    types = ["sliding_attention", "full_attention"] * 31
    sizes = {"hidden_size": 8, "intermediate_size": 8, "head_dim": 16, "query_pre_attn_scalar": 4}
    model = models.make("gemma3", num_hidden_layers=62, layer_types=types, **sizes)
    check_settings(model_probe.open(*models.write_gguf(model, tmp_path / "a.gguf")), model)


@pytest.mark.parametrize(
    "name, changes, windows",
    [
        ("mistral", {"sliding_window": 100}, [100, 100]),
        ("mistral", {"max_position_embeddings": 32768}, [4096, 4096]),
        ("mistral", {"max_position_embeddings": 32768, "sliding_window": None}, [0, 0]),
        ("mistral", {"sliding_window": 100, "layer_types": ["full_attention", "sliding_attention"]}, [0, 100]),
        ("phi3.5", {"sliding_window": 262144}, [0, 0]),
        ("llama3", {"sliding_window": 100}, [0, 0]),
        ("qwen2", {"sliding_window": 100, "max_window_layers": 1}, [0, 0]),
        ("qwen2", {"sliding_window": 100, "max_window_layers": 2, "use_sliding_window": True}, [0, 0]),
        ("qwen2", {"sliding_window": 100, "max_window_layers": 1, "use_sliding_window": True}, [0, 100]),
    ],
)
def test_sliding_windows(model_probe, tmp_path, name, changes, windows):
    edit_json(folder_of(name, tmp_path) / "config.json", changes, {"sliding_window", "layer_types"} - set(changes))
    assert [layer["window"] for layer in model_probe.open(tmp_path)["attention"]] == windows


@pytest.mark.parametrize(
    "name, sizes, more",
    [
        ("qwen3.5-moe", [2, 96, 96, 2, 1, 64, 301], [6, 2, 160, 0, 1]),
        ("gpt-oss", [2, 160, 0, 6, 2, 64, 301], [5, 2, 96, 1, 0]),
        ("gemma4", [4, 160, 192, 2, 1, 512, 301], [0, 0, 0, 2, 0]),
    ],
)
def test_the_public_summary(model_probe, tmp_path, name, sizes, more):
    found = model_probe.open(folder_of(name, tmp_path))
    assert [found["sizes"], found["more_sizes"]] == [sizes, more]


# ---- Refusals ----


@pytest.mark.parametrize(
    "name, changes, status, says",
    [
        ("gemma4", {"enable_moe_block": True}, UNSUPPORTED, "enable_moe_block"),
        ("gemma4", {"use_bidirectional_attention": "all"}, UNSUPPORTED, "not causal"),
        ("gemma4", {"per_layer_config": {"1": {"sliding_window": 3}}}, UNSUPPORTED, "per_layer_config of layer 1"),
        ("gemma4", {"per_layer_config": {"4": {"head_dim": 64}}}, UNSUPPORTED, "per_layer_config of layer 4"),
        ("gemma4", {"per_layer_config": {"1": {"head_dim": 64}}}, UNSUPPORTED, "different heads, as in layer 3"),
        ("gemma4", {"num_kv_shared_layers": 3}, FORMAT, "layer 1 has no cache to share"),
        ("gemma3", {"use_bidirectional_attention": True}, UNSUPPORTED, "use_bidirectional_attention"),
        ("gemma3", {"attn_logit_softcapping": 50}, UNSUPPORTED, "attn_logit_softcapping"),
        ("gemma3", {"hidden_activation": "gelu"}, UNSUPPORTED, "activation gelu"),
        ("gemma3", {"layer_types": ["full_attention"]}, FORMAT, "layer_types has only 1 items"),
        ("granite4", {"layer_types": ["mamba", "attention"]}, UNSUPPORTED, "layers of type mamba"),
        ("granite4", {"num_local_experts": 4}, UNSUPPORTED, "num_local_experts"),
        ("granite", {"logits_scaling": 0}, FORMAT, "logits_scaling is 0"),
        ("ministral3", {"quantization_config": {"quant_method": "fp8"}}, UNSUPPORTED, "quantization_config"),
        ("qwen3-moe", {"quantization_config": {"quant_method": "mxfp4"}}, UNSUPPORTED, "quantization_config"),
        ("qwen3-moe", {"num_experts_per_tok": 8}, UNSUPPORTED, "num_experts_per_tok is 8, outside 1 to 7"),
        ("qwen3-moe", {"num_local_experts": 1024, "num_hidden_layers": 1024}, UNSUPPORTED, "outside 1 to 64"),
        ("qwen3.5", {"linear_num_value_heads": 5}, FORMAT, "5 value heads cannot share 2"),
        ("qwen3.5", {"layer_types": ["linear_attention"] * 2}, UNSUPPORTED, "no attention"),
        ("qwen3.5", {"layer_types": ["conv", "full_attention"]}, UNSUPPORTED, "layers of type conv"),
        ("lfm2", {"intermediate_size": 1}, FORMAT, "feed-forward width of 0"),
        ("llama3", {"per_layer_config": {"1": {"head_dim": 32}}}, UNSUPPORTED, "per_layer_config"),
        ("llama3", {"model_type": "paligemma", "text_config": {"model_type": "llama"}}, UNSUPPORTED, "paligemma"),
        ("llama3", {"model_type": "mistral3", "text_config": {"model_type": "mistral4"}}, UNSUPPORTED, "mistral4"),
    ],
)
def test_refused_by_the_settings_alone(model_probe, tmp_path, name, changes, status, says):
    (tmp_path / "config.json").write_text(json.dumps(json.loads(models.configure(name).to_json_string()) | changes))
    model_probe.refuses(tmp_path, status=status, says=says)


@pytest.mark.parametrize(
    "name, edit, status, says",
    [
        ("gemma4", lambda w: w.add_expert_count(128), UNSUPPORTED, "gemma4.expert_count"),
        ("gemma4", lambda w: w.tensors[0].pop("rope_freqs.weight"), FORMAT, "rope_freqs.weight is missing"),
        ("gemma4", lambda w: w.add_feed_forward_length([96, 96]), FORMAT, "feed_forward_length has only 2 items"),
        ("granite", lambda w: w.add_head_count_kv([1, 0]), FORMAT, "cannot share 0 KV heads"),
        ("qwen3.5", lambda w: w.add_ssm_inner_size(96), FORMAT, "attn_qkv.weight is 480 x 160"),
        ("qwen3-moe", lambda w: w.add_expert_count(8), FORMAT, "ffn_gate_inp.weight is 7 x 160"),
    ],
)
def test_refused_gguf(model_probe, tmp_path, name, edit, status, says):
    model_probe.refuses(*models.write_gguf(make(name), tmp_path / "a.gguf", edit=edit), status=status, says=says)


EXPERTS = "model.layers.1.mlp.experts"


@pytest.mark.parametrize(
    "name, form, key, change, status, says",
    [
        ("qwen3-moe", "f32", f"{EXPERTS}.6.up_proj.weight", lambda t: None, FORMAT, "is missing"),
        ("qwen3-moe", "f32", f"{EXPERTS}.3.down_proj.weight", torch.Tensor.half, UNSUPPORTED, "is not of the other"),
        ("qwen3-moe", "f16-fused", f"{EXPERTS}.gate_up_proj", lambda t: t[1:], FORMAT, "is 1152 x 160"),
        ("gpt-oss", "f32", f"{EXPERTS}.down_proj", lambda t: t.mT, FORMAT, "is 800 x 96"),
        ("gpt-oss", "f32", f"{EXPERTS}.down_proj_bias", lambda t: t[1:], FORMAT, "is 4 x 160"),
        ("gpt-oss", "mxfp4", f"{EXPERTS}.down_proj_blocks", lambda t: t[1:], FORMAT, "is 1920 x 16"),
        ("gpt-oss", "mxfp4", f"{EXPERTS}.down_proj_scales", lambda t: t[..., 1:], FORMAT, "is 800 x 2"),
        ("gpt-oss", "mxfp4", f"{EXPERTS}.down_proj_scales", torch.Tensor.half, UNSUPPORTED, "is not supported"),
        ("qwen3.5", "f32", "model.layers.0.linear_attn.conv1d.weight", lambda t: t[..., 1:], FORMAT, "is 480 x 3"),
        ("qwen3.5", "f32", "model.layers.0.linear_attn.in_proj_qkv.weight", lambda t: None, FORMAT, "is missing"),
        ("gemma4", "f32", "model.embed_tokens_per_layer.weight", lambda t: t[1:], FORMAT, "is 300 x 384"),
        ("gemma4", "f32", "model.layers.1.self_attn.v_proj.weight", lambda t: None, FORMAT, "is missing"),
    ],
)
def test_refused_tensors(model_probe, tmp_path, name, form, key, change, status, says):
    models.write(make(name), form, tmp_path)
    tensors = safetensors.torch.load_file(tmp_path / "model.safetensors")
    key = next(each for each in tensors if each.endswith(key.removeprefix("model.")))  # some are saved nested
    changed = change(tensors[key].clone())
    edit_weights(tmp_path, {key: None if changed is None else changed.contiguous()})
    model_probe.refuses(tmp_path, status=status, says=f"{key} {says}")
