"""llama.cpp's own converter writes the tensors that conversion.py does, and settings that describe the same model.

DUNLIN_TEST_CONVERTER names its convert_hf_to_gguf.py, which conda-forge's llama.cpp 8646 has in `bin`.
"""

import importlib.util
import json
import os

import gguf
import models
import numpy as np
import pytest
import safetensors.torch
from file_kit import edit_json
from test_descriptions import check_settings


@pytest.fixture(scope="module")
def converter():
    if not os.environ.get("DUNLIN_TEST_CONVERTER"):
        pytest.skip("DUNLIN_TEST_CONVERTER names no convert_hf_to_gguf.py")
    spec = importlib.util.spec_from_file_location("converter", os.environ["DUNLIN_TEST_CONVERTER"])
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def as_published(folder, config):
    """The converter knows only the keys and names that each family was published with."""
    settings = {}
    if config.model_type == "lfm2":
        settings = {"block_ff_dim": config.intermediate_size}
    if config.model_type.startswith("gemma"):
        vocabulary = {"model": {"vocab": list(range(config.vocab_size))}, "added_tokens": []}
        (folder / "tokenizer.json").write_text(json.dumps(vocabulary))
    if config.model_type == "gemma4_text":
        last = config.per_layer_config[-1]
        settings = {"global_head_dim": last.head_dim, "num_global_key_value_heads": last.num_key_value_heads}
        settings["architectures"] = ["Gemma4ForConditionalGeneration"]
        tensors = safetensors.torch.load((folder / "model.safetensors").read_bytes())
        tensors = {key.replace("model.", "model.language_model.", 1): value for key, value in tensors.items()}
        safetensors.torch.save_file(tensors, folder / "model.safetensors")
    edit_json(folder / "config.json", settings)


def convert(converter, folder):
    settings = json.loads((folder / "config.json").read_text())
    kind = converter.ModelBase.from_model_architecture(settings["architectures"][0])
    conversion = kind(folder, gguf.LlamaFileType.ALL_F32, folder / "theirs.gguf", eager=True, hparams=settings)
    conversion = getattr(conversion, "impl", conversion)
    conversion.set_vocab = lambda: conversion.gguf_writer.add_tokenizer_model("none")
    conversion.write()
    return folder / "theirs.gguf"


def values_of(path):
    return {each.name: gguf.dequantize(each.data, each.tensor_type) for each in gguf.GGUFReader(path).tensors}


# It writes neither the order of these layers nor their types: llama.cpp assumes those of the published models.
USUAL_LAYERS = {"gemma3": 6, "qwen3.5": 4, "qwen3.5-moe": 4}


@pytest.mark.parametrize(
    "name, form",
    [(name, "f32") for name in models.FAMILIES if name != "phi3-window"] + [("gpt-oss", "mxfp4"), ("granite4", "f32")],
)
def test_the_converter_agrees(converter, model_probe, tmp_path, name, form):
    changes = {"num_hidden_layers": USUAL_LAYERS[name], "layer_types": None} if name in USUAL_LAYERS else {}
    if name == "granite4":
        changes = {"intermediate_size": 200, "mamba_n_heads": 4}
    _, model = models.write(models.make(name, **changes), form, tmp_path)
    as_published(tmp_path, model.config)
    if name == "granite4":
        edit_json(tmp_path / "config.json", {"layer_types": ["attention"] * 2})
    path = convert(converter, tmp_path)
    check_settings(model_probe.open(path), model)
    if name in models.FAMILIES:
        theirs, ours = values_of(path), values_of(*models.write_gguf(model, tmp_path / "ours.gguf"))
        assert theirs.keys() == ours.keys()
        for key, values in theirs.items():
            np.testing.assert_allclose(ours[key], values.reshape(ours[key].shape), 1e-6, equal_nan=False, err_msg=key)
