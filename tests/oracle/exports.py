"""ONNX exports by ONNX Runtime GenAI's own builder, and what ONNX Runtime's CPU provider makes of them."""

import contextlib
import json
import shutil
from unittest import mock

import numpy as np
import onnxruntime
import tokenizers
import transformers
from onnxruntime_genai.models import builder

import onnx

onnxruntime.set_default_logger_severity(3)


def export(source, folder, provider="cpu", precision="int4", grouped=True, **options):
    """Without `grouped`, attention is MultiHeadAttention after nodes that repeat the heads, as in older exports."""
    arguments = None, str(source), str(folder), precision, provider, str(folder.parent / "cache")
    words = [f"{key}={value}" for key, value in ({"hf_token": "false"} | options).items()]
    with contextlib.ExitStack() as stack:
        for method in () if grouped else ("is_gqa_supported", "is_packed_attn_supported"):
            stack.enter_context(mock.patch.object(builder.Model, method, return_value=False))
        builder.create_model(*arguments, **builder.parse_extra_options(*arguments, words))
    return folder


def save(model, folder):
    """The builder wants a tokenizer, whatever it is."""
    model.save_pretrained(folder)
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0}, "a"))
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(folder)
    return folder


def as_transformers_js(folder, source, name, **saving):
    """Moves an export to onnx/NAME, beside its source's config.json. Its data is inline unless `saving` says otherwise."""
    graph = onnx.load(folder / "model.onnx")
    for file in ("model.onnx", "model.onnx.data", "genai_config.json"):
        (folder / file).unlink()
    shutil.copy(source / "config.json", folder)
    (folder / "onnx").mkdir()
    onnx.save(graph, folder / "onnx" / name, **saving)
    return folder / "onnx" / name


def logits(file, ids):
    """Of a prompt with no past. Products are exact, where the export would allow activations of eight bits."""
    graph = onnx.load(file)
    for node in graph.graph.node:
        for attribute in node.attribute:
            if attribute.name == "accuracy_level":
                attribute.i = 0
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(graph.SerializeToString(), options, providers=["CPUExecutionProvider"])
    given = {"input_ids": [ids], "attention_mask": [[1] * len(ids)], "position_ids": [range(len(ids))]}
    feeds = {}
    for each in session.get_inputs():
        kind = {"tensor(float)": np.float32, "tensor(float16)": np.float16, "tensor(int64)": np.int64}[each.type]
        if each.name in given:
            feeds[each.name] = np.array(given[each.name], kind)
        else:
            size = each.shape[3] if isinstance(each.shape[3], int) else _head_size(file)
            feeds[each.name] = np.zeros((1, each.shape[1], 0, size), kind)
    return session.run(["logits"], feeds)[0][0].astype(np.float32)


def _head_size(file):
    if file.parent.name == "onnx":
        config = json.loads((file.parents[1] / "config.json").read_text())
        return config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
    return json.loads((file.parent / "genai_config.json").read_text())["model"]["decoder"]["head_size"]
