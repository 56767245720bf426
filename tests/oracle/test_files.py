"""Model files open, or give a message that names what is wrong with them. No GPU is used."""

import json
import os
import shutil
import struct

import gguf
import models
import numpy as np
import pytest
import torch
import transformers
from file_kit import HTML, POINTER, edit_json, edit_weights, folder_of, make
from runners import ARGUMENT, FORMAT, IO, UNSUPPORTED


def copy_tokenizer(real_model, folder):
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(real_model / name, folder)


# ---- Parts and heads ----


def test_any_part_opens_a_split_gguf_through_links(model_probe, tmp_path):
    parts = models.write_gguf(make("phi3.5"), tmp_path / "a.gguf", split=True)
    for index, part in enumerate(parts):
        part.symlink_to(part.rename(tmp_path / f"blob{index}").name)
    first, *others = [model_probe.open(part) for part in parts]
    assert len(others) == 2 and all(other == first for other in others)
    model_probe.refuses(tmp_path / "blob0", status=FORMAT, says="part 1 of 3, but the name does not end so")
    shutil.copy(parts[1], parts[2])
    model_probe.refuses(parts[0], status=FORMAT, says=f"{parts[2].name}: the header says part 2 of 3")
    parts[1].unlink()
    model_probe.refuses(parts[0], status=IO, says=f"{parts[1].name}: no such file")


def test_tied_weights_under_the_name_of_the_head(model_probe, tmp_path):
    expected = model_probe.open(folder_of("llama3", tmp_path))
    changes = {"model.embed_tokens.weight": None, "lm_head.weight": make("llama3").lm_head.weight}
    edit_weights(tmp_path, changes | {"model.layers.0.self_attn.rotary_emb.inv_freq": torch.ones(32)})
    assert model_probe.open(tmp_path) == expected


@pytest.mark.parametrize("tied, change", [(True, 0), (True, 1), (False, 0)])
def test_a_tied_head_that_is_stored_too(model_probe, tmp_path, tied, change):
    model = models.make("llama3", vocab_size=2001)  # megabytes, which the loader compares in pieces
    models.write_safetensors(model, tmp_path)
    without = model_probe.open(tmp_path)
    head = model.lm_head.weight.clone()
    head[-1, -1] += change
    edit_weights(tmp_path, {"lm_head.weight": head})
    edit_json(tmp_path / "config.json", {"tie_word_embeddings": tied})
    found = model_probe.open(tmp_path)
    if tied and not change:
        assert found == without
    else:
        assert found["tensors"][2] == ["F32", *head.shape]
        assert found["parameters"] == without["parameters"] + head.numel()


# ---- Tokenizers, templates and stops ----


def test_the_real_model(model_probe, real_model):
    found, tokenizer = model_probe.open(real_model), transformers.AutoTokenizer.from_pretrained(real_model)
    chat = tokenizer.apply_chat_template([{"role": "user", "content": "Hello there"}], add_generation_prompt=True)
    assert found["text"] == tokenizer("Hello there")["input_ids"]
    assert found["chat"] == chat["input_ids"]
    assert tokenizer.eos_token_id in found["stops"]


def test_templates_and_files_from_windows(model_probe, real_model, tmp_path):
    copy_tokenizer(real_model, folder_of("qwen2", tmp_path))
    named = [{"name": "tool_use", "template": "tools"}, {"name": "default", "template": "plain"}]
    edit_json(tmp_path / "tokenizer_config.json", {"chat_template": named})
    assert model_probe.open(tmp_path)["template"] == "plain"
    (tmp_path / "chat_template.jinja").write_text("one\ntwo\n")
    expected = model_probe.open(tmp_path)
    assert expected["template"] == "one\ntwo\n"
    for path in [*tmp_path.glob("*.json"), *tmp_path.glob("*.jinja")]:
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert model_probe.open(tmp_path) == expected


def test_stop_tokens(model_probe, tmp_path):
    edit_json(folder_of("qwen2", tmp_path) / "generation_config.json", {"eos_token_id": [7, 300.0]})
    assert model_probe.open(tmp_path)["stops"] == [2, 7, 300]


def test_a_tokenizer_alone(model_probe, real_model, tmp_path):
    copy_tokenizer(real_model, tmp_path)
    found = model_probe.open(tmp_path)
    assert "architecture" not in found and found["text"] == model_probe.open(real_model)["text"]
    edit_json(tmp_path / "tokenizer_config.json", {}, drop=["chat_template"])
    assert "no chat template" in model_probe.open(tmp_path)["chat"]


def test_a_vocabulary_alone(model_probe, test_data):
    found = model_probe.open(test_data / "tokenizers" / "gpt-2.gguf")
    assert "architecture" not in found and not any(found["sizes"]) and len(found["text"]) == 2


def test_an_unsupported_tokenizer_leaves_the_weights_usable(model_probe, tmp_path):
    def edit(writer):
        writer.add_tokenizer_model("rwkv")
        writer.add_token_list(["a", "b"])
        writer.add_chat_template("{{ messages }}")

    found = model_probe.open(*models.write_gguf(make("qwen2"), tmp_path / "a.gguf", edit=edit))
    assert found["architecture"] == "qwen2" and found["template"] == "{{ messages }}"
    assert "rwkv" in found["text"] and "rwkv" in found["chat"]


# ---- Refusals ----


@pytest.mark.parametrize(
    "changes, status, says",
    [
        ({"model_type": "gemma3n"}, UNSUPPORTED, "architecture gemma3n"),
        ({"quantization_config": {"bits": 4}}, UNSUPPORTED, "quantization_config"),
        ({"mlp_bias": True}, UNSUPPORTED, "mlp_bias"),
        ({"num_local_experts": 8}, UNSUPPORTED, "num_local_experts"),
        ({"hidden_act": "gelu"}, UNSUPPORTED, "activation gelu"),
        ({"is_causal": False}, UNSUPPORTED, "not causal"),
        ({"rope_scaling": {"type": "dynamic", "factor": 2}}, UNSUPPORTED, "rope type dynamic"),
        ({"partial_rotary_factor": 0.5}, UNSUPPORTED, "partial_rotary_factor"),
        ({"head_dim": 63}, UNSUPPORTED, "63 channels"),
        ({"head_dim": 1024}, UNSUPPORTED, "head_dim is 1024"),
        ({"num_hidden_layers": 2**40}, UNSUPPORTED, "num_hidden_layers is"),
        ({"num_hidden_layers": 1}, UNSUPPORTED, "tensor model.layers.1."),
        ({"num_hidden_layers": 3}, FORMAT, "model.layers.2.input_layernorm.weight is missing"),
        ({"num_attention_heads": 0}, FORMAT, "num_attention_heads is 0"),
        ({"num_key_value_heads": 4}, FORMAT, "6 heads cannot share 4"),
        ({"hidden_size": None}, FORMAT, "hidden_size is missing"),
        ({"hidden_size": "288"}, FORMAT, "hidden_size is not a number"),
        ({"hidden_size": 288.5}, FORMAT, "hidden_size is not a whole number"),
        ({"rms_norm_eps": float("nan")}, FORMAT, "rms_norm_eps is"),
        ({"vocab_size": 302}, FORMAT, "is 301 x 288, but the model's sizes make it 302 x 288"),
        ({"tie_word_embeddings": False}, FORMAT, "lm_head.weight is missing"),
        ({"rope_scaling": {"type": "longrope", "short_factor": [1] * 31}}, FORMAT, "short_factor is not a list of 32"),
        ({"rope_scaling": {"type": "longrope", "short_factor": [0] * 32}}, FORMAT, "rotary factor 0 is 0"),
    ],
)
def test_refused_settings(model_probe, tmp_path, changes, status, says):
    edit_json(folder_of("llama3", tmp_path) / "config.json", changes)
    model_probe.refuses(tmp_path, status=status, says=says)


@pytest.mark.parametrize(
    "name, tensor, status, says",
    [
        ("model.layers.0.mlp.up_proj.bias", torch.ones(352), UNSUPPORTED, "mlp.up_proj.bias is not supported"),
        ("model.layers.0.self_attn.q_norm.weight", torch.ones(64), UNSUPPORTED, "q_norm.weight is not supported"),
        ("model.norm.weight", torch.ones(288).to(torch.float8_e4m3fn), UNSUPPORTED, "type F8_E4M3"),
        ("model.norm.weight", torch.ones(1, 1, 288), FORMAT, "has 3 dimensions"),
    ],
)
def test_refused_tensors(model_probe, tmp_path, name, tensor, status, says):
    edit_weights(folder_of("llama3", tmp_path), {name: tensor})
    model_probe.refuses(tmp_path, status=status, says=says)


def retyped(name, kind):
    def edit(writer):
        shape = gguf.quant_shape_to_byte_shape(writer.tensors[0].pop(name).shape, kind)
        writer.add_tensor(name, np.zeros(shape, np.uint8), raw_dtype=kind)

    return edit


@pytest.mark.parametrize(
    "edit, status, says",
    [
        (lambda w: w.add_string("general.architecture", "clip"), UNSUPPORTED, "architecture clip"),
        (lambda w: w.add_expert_count(8), UNSUPPORTED, "llama.expert_count"),
        (lambda w: w.add_head_count_kv([2, 1]), UNSUPPORTED, "different heads"),
        (lambda w: w.add_value_length(32), UNSUPPORTED, "value_length"),
        (lambda w: w.add_string("llama.rope.scaling.type", "ntk"), UNSUPPORTED, "rope type ntk"),
        (lambda w: w.add_tensor("output.bias", np.ones(301, np.float32)), UNSUPPORTED, "output.bias"),
        (retyped("blk.1.attn_q.weight", models.Type.Q8_1), UNSUPPORTED, "type Q8_1 of tensor blk.1.attn_q"),
        (retyped("output_norm.weight", models.Type.Q8_0), UNSUPPORTED, "type Q8_0 of tensor output_norm"),
        (retyped("rope_freqs.weight", models.Type.F16), FORMAT, "rotary factor 0 is 0"),
        (lambda w: w.add_rope_dimension_count(66), UNSUPPORTED, "dimension_count is 66"),
        (lambda w: w.add_uint32("general.alignment", 24), FORMAT, "not a power of two"),
    ],
)
def test_refused_gguf(model_probe, tmp_path, edit, status, says):
    model_probe.refuses(*models.write_gguf(make("llama3"), tmp_path / "a.gguf", edit=edit), status=status, says=says)


@pytest.mark.parametrize("file", ["a.gguf", "model.safetensors", "config.json", "tokenizer.json"])
def test_damaged_downloads(model_probe, real_model, tmp_path, file):
    copy_tokenizer(real_model, folder_of("mistral", tmp_path))
    models.write_gguf(make("mistral"), tmp_path / "a.gguf")
    whole, model = (tmp_path / file).read_bytes(), tmp_path / file if file == "a.gguf" else tmp_path
    damage = [(HTML, f"{file}: this is an HTML page"), (POINTER, f"{file}: this is a Git LFS pointer")]
    damage += [(whole[:size], "cut short") for size in (0, 3, 200, len(whole) - 40)]
    for contents, says in damage:
        (tmp_path / file).write_bytes(contents)
        model_probe.refuses(model, status=FORMAT, says=says)


@pytest.mark.parametrize(
    "record, says",
    [
        ({"shape": [2**32, 2**32]}, "impossible shape"),
        ({"shape": [-1]}, "bad dtype, shape or offsets"),
        ({"dtype": "Q8_0"}, "bad dtype, shape or offsets"),
        ({"data_offsets": [2**64 - 8, 8]}, "impossible offset"),
        ({"data_offsets": [0, 8]}, "disagree with its shape"),
    ],
)
def test_bad_safetensors_records(model_probe, tmp_path, record, says):
    header = json.dumps({"x": {"dtype": "F32", "shape": [4], "data_offsets": [0, 16]} | record}).encode()
    weights = folder_of("mistral", tmp_path) / "model.safetensors"
    weights.write_bytes(struct.pack("<Q", len(header)) + header + bytes(16))
    model_probe.refuses(tmp_path, status=FORMAT, says=says)


@pytest.mark.parametrize("shard", ["../model.safetensors", "/model.safetensors", "a\\..\\..\\b", ""])
def test_shards_stay_in_their_folder(model_probe, tmp_path, shard):
    folder = folder_of("mistral", folder_of("mistral", tmp_path) / "inner", sharded=True)
    edit_json(folder / "model.safetensors.index.json", {"weight_map": {"x": shard}})
    model_probe.refuses(folder, status=FORMAT, says="is not a file within the folder")


def test_missing_files(model_probe, tmp_path):
    model_probe.refuses("", status=ARGUMENT, says="no model")
    model_probe.refuses(tmp_path / "absent", status=IO, says="absent: no such file or folder")
    model_probe.refuses(tmp_path, status=IO, says="no config.json")
    os.mkfifo(tmp_path / "pipe")
    model_probe.refuses(tmp_path / "pipe", status=IO, says="not a regular file")
    shards = sorted(folder_of("mistral", tmp_path, sharded=True).glob("*.safetensors"))
    model_probe.refuses(shards[0], status=ARGUMENT, says="name its folder")
    model_probe.refuses(tmp_path / "config.json", status=FORMAT, says="not a GGUF file")
    shutil.copy(shards[0], shards[1])
    model_probe.refuses(tmp_path, status=FORMAT, says="is listed twice")
    shards[1].unlink()
    model_probe.refuses(tmp_path, status=IO, says=f"{shards[1].name}: no such file")
    (tmp_path / "model.safetensors.index.json").unlink()
    model_probe.refuses(tmp_path, status=IO, says="no weights")
