"""Extreme values give the reference's logits, or an error where those are NaN: never text.

Rounding to codes, clamping and saturating could each hide a NaN.
"""

import math

import gguf
import models
import numpy as np
import pytest
from measures import relative_rms
from runners import FULL, TIERS, attempt, dunlin_logits
from server_kit import Server, assert_error, byte_tokenizer

SIZES = {"hidden_size": 256, "intermediate_size": 256, "num_attention_heads": 4, "num_key_value_heads": 2}
SCALE_AT = {"Q6_K": 208}  # the offset of a block's f16 scale, where it is not zero


def small():
    return models.make("qwen2", num_hidden_layers=1, **SIZES)


def refusal(build, path, *options):
    command = [build / "dunlin", "run", path, "--ids", ",".join("5" * 9), "-n", 4, "--context", 64, *options]
    done = attempt(*command, timeout=600)
    assert done.returncode == 1 and not done.stdout.strip(), done.stdout + done.stderr
    return done.stderr


def damage(path, name, value):
    """Overwrites the last float, or the last block's scale, of a tensor. Returns where that is."""
    tensor = next(tensor for tensor in gguf.GGUFReader(path).tensors if tensor.name == name)
    kind = tensor.tensor_type
    at = tensor.data_offset + tensor.n_bytes - gguf.GGML_QUANT_SIZES[kind][1] + SCALE_AT.get(kind.name, 0)
    bits = np.float32(value).tobytes()
    with path.open("r+b") as file:
        file.seek(at)
        file.write(bits if kind.name == "F32" else bits[2:] if kind.name == "BF16" else np.float16(value).tobytes())
    return tensor.data_offset


AT_LOAD = [
    ("F32", "blk.0.attn_k.bias", math.nan, []),
    ("BF16", "blk.0.attn_v.weight", -math.nan, ["--quant", "q4_0"]),
    ("Q4_K", "blk.0.attn_k.weight", math.inf, []),
]
if FULL:
    AT_LOAD += [("F32", "blk.0.attn_q.weight", 1e13, []), ("F16", "token_embd.weight", math.inf, ["--quant", "q8_0"])]
    AT_LOAD += [(kind, "blk.0.ffn_up.weight", math.nan, []) for kind in models.FLOATS + models.BLOCKS]


@pytest.mark.parametrize("kind, name, value, options", AT_LOAD)
def test_one_bad_weight_is_found_at_load(build, tmp_path, kind, name, value, options):
    [path] = models.write_gguf(small(), tmp_path / "m.gguf", (kind,))
    offset = damage(path, name, value)
    message = refusal(build, path, "--tier", "baseline", "--chunk", 1, *options)
    assert f"from byte {offset} of their file, one is not finite" in message


def overflowing(model):
    """One channel of the last residual becomes infinite, not NaN, so all the other inputs of the head are finite."""
    layer = model.model.layers[0]
    gate, up, down = layer.mlp.gate_proj.weight, layer.mlp.up_proj.weight, layer.mlp.down_proj.weight
    layer.post_attention_layernorm.weight *= 1e11
    gate[0] = up[0] = 1e6 * up[0]
    gate[1] = up[1] = -up[0]  # one of the two is open for any token
    down[5, :2] = 8e6
    assert np.isnan(models.logits(model, [5] * 9)).all()
    return model


@pytest.mark.parametrize("chunk", [1, 16] if FULL else [1])
@pytest.mark.parametrize("kind", ["F32", "Q8_0"] if FULL else ["Q8_0"])
@pytest.mark.parametrize("tier", TIERS if FULL else ["subgroup"])
def test_sound_weights_that_overflow(build, tmp_path, tier, kind, chunk):
    [path] = models.write_gguf(overflowing(small()), tmp_path / "m.gguf", (kind,))
    assert "logits are not finite" in refusal(build, path, "--tier", tier, "--chunk", chunk)


@pytest.mark.parametrize("tier", TIERS if FULL else ["subgroup"])
def test_an_overflow_in_many_replies_at_once(build, tmp_path, tier):
    """Above four rows the head takes its input from the norm's own kernel."""
    overflowing(small()).save_pretrained(tmp_path)
    byte_tokenizer(tmp_path)
    options = ["--tier", tier, "--quant", "q8_0", "--parallel", 6, "--chunk", 8, "--context", 512]
    with Server(build, tmp_path, *options) as server:
        response = server.post("/v1/completions", {"prompt": list("abcdef"), "max_tokens": 1})
        assert_error(response, 500, "logits are not finite")


@pytest.mark.skipif(not FULL, reason="each family compiles its own kernels")
@pytest.mark.parametrize("name", models.FAMILIES)
def test_an_overflow_in_the_first_layer_of_each_family(build, tmp_path, name):
    """It must get through the norms, routers, recurrences and caps of all that follows."""
    model = models.make(name)
    for key, weight in model.model.layers[0].named_parameters():
        weight *= 1e10 if "mlp" in key or "feed" in key or "ffn" in key or "post_attention" in key else 1
    if np.isfinite(models.logits(model, [5] * 9)).all():
        pytest.skip("its activation is bounded")
    path, _ = models.write(model, "f32", tmp_path)
    assert "logits are not finite" in refusal(build, path, "--tier", "subgroup", "--chunk", 16)


@pytest.mark.parametrize("tier", TIERS if FULL else ["baseline"])
def test_logits_a_thousand_times_their_cap(build, tmp_path, tier):
    model = models.make("gemma4-unified", final_logit_softcapping=0.003)
    path, _ = models.write(model, "f32", tmp_path)
    ids = models.token_ids(model, 3)
    # All but a few in a thousand are saturated, and those few magnify the rounding 300 times.
    actual = dunlin_logits(build, path, ids, "--tier", tier, "--chunk", 1)
    assert relative_rms(models.logits(model, ids), actual).max() < 0.05
