"""ONNX exports give the logits of ONNX Runtime's CPU provider, and what the importer cannot express is refused."""

import functools
import json
import shutil

import exports
import models
import numpy as np
import pytest
import transformers
from caps import caps
from file_kit import POINTER
from measures import F16_BOUND, INT8_BOUND, mean_kl, relative_rms
from mock_hub import REPO, MockHub
from models import LENGTH
from runners import ARGUMENT, FORMAT, FULL, IO, TIERS, UNSUPPORTED, Probe, attempt, dunlin_logits, run

import onnx
from onnx import helper, numpy_helper

pytestmark = pytest.mark.usefixtures("quick_compiles")

TABLES = {"op_types_to_quantize": "MatMul/Gather"}
YARN = {"rope_type": "yarn", "factor": 2.0, "beta_fast": 32, "beta_slow": 1, "original_max_position_embeddings": 256}
YARN = {"rope_parameters": YARN | {"rope_theta": 5000.0}}
WINDOW = {"sliding_window": 20}

# A model, changes to it, and the builder's options.
EXPORTS = {
    "tied-8-bit-head": (
        "llama3",
        {"hidden_size": 192, "intermediate_size": 320},
        TABLES | {"algo_config": "k_quant_last"},
    ),
    "zero-points": ("qwen2", {"hidden_size": 256}, TABLES | {"is_symmetric": "false", "block_size": 64}),
    "f16-fused-norms": ("qwen3", YARN, TABLES | {"provider": "webgpu", "shared_embeddings": "false"}),
    "split-and-padded": ("qwen3", YARN, TABLES | {"fuse_mlp_gate_up": "true", "block_size": 128}),
    "repeated-heads": ("qwen3", YARN, {"grouped": False, "shared_embeddings": "false"}),
    "longrope-if": ("phi4-mini", {}, {}),
    "longrope-joined": ("phi3.5", {}, {"provider": "dml"}),
    "window": ("mistral", WINDOW, {"block_size": 16, "windowed_kv_cache": "false"}),
    "floats": ("llama-biased", {"tie_word_embeddings": True}, {"precision": "fp32"}),
    "last-token": ("llama3", {}, {"prune_lm_head": "true"}),
}


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    @functools.cache
    def export(name, **more):
        kind, changes, options = EXPORTS[name]
        model, folder = models.make(kind, **changes), tmp_path_factory.mktemp(name)
        model.config.rope_parameters["type"] = model.config.rope_parameters["rope_type"]  # as Phi's own settings have
        return exports.export(exports.save(model, folder / "source"), folder / "export", **options, **more)

    return export


@pytest.fixture
def copy_of(exported, tmp_path):
    return lambda name: shutil.copytree(exported(name), tmp_path / "export")


def check(build, path, graph, length=LENGTH, tier="baseline"):
    ids = [300, 0, *np.random.default_rng(length).integers(0, 301, length - 2).tolist()]
    expected = exports.logits(graph, ids)
    worst = relative_rms(expected, dunlin_logits(build, path, ids, "--tier", tier)[-len(expected) :]).max()
    print(f"error {worst:.5f}")
    assert worst < (INT8_BOUND if tier == "subgroup" else F16_BOUND)


SAMPLE = [(name, "baseline") for name in EXPORTS if name not in ("repeated-heads", "last-token", "zero-points")]
SAMPLE += [("zero-points", "subgroup")]


@pytest.mark.parametrize("name, tier", [(name, tier) for name in EXPORTS for tier in TIERS] if FULL else SAMPLE)
def test_logits(build, exported, name, tier):
    # ONNX Runtime's CPU provider has no norms within attention, so it runs the same weights with the norms apart.
    reference = exported(name, fuse_qk_norm_gqa="false") if name == "f16-fused-norms" else exported(name)
    check(build, exported(name), reference / "model.onnx", tier=tier)


def test_transformers_js_with_its_weights_inline(build, exported, copy_of, model_probe):
    folder = copy_of("repeated-heads")
    graph = exports.as_transformers_js(folder, exported("repeated-heads").parent / "source", "model_q4.onnx")
    check(build, folder, graph)
    assert model_probe.open(graph) == model_probe.open(folder)


@pytest.mark.parametrize("name", ["longrope-if", "longrope-joined"])
def test_both_forms_of_longrope_give_back_its_settings(exported, model_probe, name):
    got, expected = (model_probe.open(folder) for folder in (exported(name), exported(name).parent / "source"))
    assert got["long_after"] == expected["long_after"] == models.SWITCH
    assert got["gain"] == pytest.approx(expected["gain"], 1e-4)
    for regime, positions in enumerate((models.SWITCH, 512)):
        turns = [np.array(each["frequencies"][regime]) * positions for each in (got, expected)]
        np.testing.assert_allclose(*turns, rtol=0, atol=1e-3, equal_nan=False)


def test_a_tied_head_is_kept_once_at_its_own_bits(exported, model_probe):
    tensors = model_probe.open(exported("tied-8-bit-head"))["tensors"]
    assert tensors[0] == ["Q8_0", 301, 192] and tensors[2] is None
    assert model_probe.open(exported("last-token"))["tensors"][2] is None


def test_the_real_model_matches_and_chats(build, real_model, tmp_path):
    folder = exports.export(real_model, tmp_path / "export")
    question = "What is the capital of France?"
    turns = [{"role": "user", "content": question}]
    ids = transformers.AutoTokenizer.from_pretrained(folder).apply_chat_template(turns, add_generation_prompt=True)
    ids, way = ids["input_ids"], ("--tier", "baseline", "--context", 64)
    expected, got = exports.logits(folder / "model.onnx", ids), dunlin_logits(build, folder, ids, *way)
    print(f"error {relative_rms(expected, got).max():.5f}, KL {mean_kl(expected, got):.2g}")
    assert relative_rms(expected, got).max() < F16_BOUND
    reply = run(build / "dunlin", "run", folder, "-p", question, "--temp", 0, "-n", 8, *way).stdout
    assert reply.startswith("The capital of France is Paris.")


# ---- The hub ----


def test_the_hub_serves_only_the_export_that_is_named(build, exported, copy_of, tmp_path):
    def files(folder, prefix=""):
        return {prefix + str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*.*")}

    def fetched(suffix):
        hub.downloads.clear()
        assert client.open(f"hf:{REPO}{suffix}")["architecture"] == "qwen2"
        return {name for name, _ in hub.downloads}

    genai, folder = exported("zero-points"), copy_of("zero-points")
    with MockHub() as hub:
        client = Probe(build, {"HF_ENDPOINT": hub.url + "/", "HOME": str(tmp_path)})
        hub.files = files(genai, "gpu/int4/") | {"cpu/int4/model.onnx": b"x", "config.json": b"{}"}
        client.refuses(f"hf:{REPO}", status=ARGUMENT, says="name one of gpu/int4/model, cpu/int4/model")
        assert fetched(":gpu") == set(files(genai, "gpu/int4/"))

        graph = "model_q4f16.onnx"
        outside = {"save_as_external_data": True, "location": f"{graph}_data"}
        exports.as_transformers_js(folder, genai.parent / "source", graph, **outside)
        hub.files = files(folder) | {"onnx/model.onnx": b"x", "onnx/model_q4.onnx": b"x"}
        assert {name for name in fetched("") if "onnx" in name} == {f"onnx/{graph}", f"onnx/{graph}_data"}


# ---- Refusals ----


def first(graph, op):
    return next(node for node in graph.node if node.op_type == op)


def last(graph, op):
    return [node for node in graph.node if node.op_type == op][-1]


def renamed(op, to):
    return lambda graph: setattr(first(graph, op), "op_type", to)


def given(op, **attributes):
    def change(graph):
        node = first(graph, op)
        kept = [each for each in node.attribute if each.name not in attributes]
        del node.attribute[:]
        node.attribute.extend([*kept, *(helper.make_attribute(*pair) for pair in attributes.items())])

    return change


def wired(op, index, to):
    def change(graph):
        inputs = last(graph, op).input
        inputs.extend([""] * (index + 1 - len(inputs)))
        inputs[index] = to(graph)

    return change


def stored(**entries):
    def change(graph):
        weights = next(each for each in graph.initializer if each.name == first(graph, "MatMulNBits").input[1])
        for entry in weights.external_data:
            entry.value = entries.get(entry.key, entry.value)

    return change


def norm_weights(graph):
    return first(graph, "SimplifiedLayerNormalization").input[1]


def unsteady_rotary(graph):
    angles = np.outer(np.arange(512) ** 1.1, 0.7 ** np.arange(32)).astype(np.float32)
    for name, values in ("cos_cache", np.cos(angles)), ("sin_cache", np.sin(angles)):
        next(each for each in graph.initializer if each.name == name).CopyFrom(numpy_helper.from_array(values, name))


SKIP, GQA = "SkipSimplifiedLayerNormalization", "GroupQueryAttention"
DAMAGE = [
    (renamed("Sigmoid", "Erf"), UNSUPPORTED, 'act_fn/Sigmoid" (Erf) is not supported: the operator is unknown'),
    (renamed("Sigmoid", "Neg"), UNSUPPORTED, "a decoder has SiLU there"),
    (lambda graph: [renamed(GQA, "Attention")(graph) for _ in range(2)], UNSUPPORTED, "(Attention) is not supported"),
    (given(GQA, k_quant_type="PER_TENSOR"), UNSUPPORTED, "the attribute k_quant_type"),
    (given(GQA, smooth_softmax=1), UNSUPPORTED, "smooth_softmax"),
    (given(GQA, rotary_interleaved=1), UNSUPPORTED, "differs from the next layer's"),
    (given(GQA, num_heads=0), UNSUPPORTED, "its num_heads is 0"),
    (given(SKIP, epsilon=0.1), UNSUPPORTED, "one epsilon"),
    (given("MatMulNBits", weight_prepacked=1), UNSUPPORTED, "weight_prepacked"),
    (given("MatMulNBits", bits=8), FORMAT, "does not have the shape that its node needs"),
    (wired(GQA, 11, norm_weights), UNSUPPORTED, "sinks"),
    (wired(GQA, 10, norm_weights), UNSUPPORTED, "a bias"),
    (wired(SKIP, 0, lambda graph: first(graph, SKIP).output[3]), UNSUPPORTED, "must read the residual stream"),
    (wired("Sigmoid", 0, lambda graph: "logits"), FORMAT, "logits is read before the node that makes it"),
    (unsteady_rotary, UNSUPPORTED, "at position 7 they leave a steady turn"),
    (stored(location="../model.onnx.data"), FORMAT, '"../model.onnx.data" is not a file within the folder'),
    (stored(location="/model.onnx.data"), FORMAT, "is not a file within the folder"),
    (stored(location="other.data"), IO, "external data other.data is missing"),
    (stored(offset="1000000000"), FORMAT, "model.onnx.data is cut short"),
    (stored(offset="-1"), FORMAT, 'the offset "-1"'),
    (stored(length="16"), FORMAT, "fewer raw bytes"),
]


@pytest.mark.parametrize("change, status, says", DAMAGE, ids=[says for *_, says in DAMAGE])
def test_a_changed_graph_is_refused(copy_of, model_probe, change, status, says):
    folder = copy_of("zero-points")
    model = onnx.load(folder / "model.onnx", load_external_data=False)
    change(model.graph)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    model_probe.refuses(folder, status=status, says=says)


def with_a_float_head(outputs, folder):
    sizes = {"hidden_size": 64, "intermediate_size": 32, "num_attention_heads": 1, "num_hidden_layers": 1}
    source = exports.save(models.make("mistral", vocab_size=outputs, **sizes), folder / "source")
    return exports.export(source, folder / "export", precision="fp32")


def test_a_float_head_whose_columns_pass_a_usual_batch(build, tmp_path):
    folder = with_a_float_head(151936, tmp_path)
    check(build, folder, folder / "model.onnx", length=3)


@pytest.mark.parametrize("outputs, says", [(524288, ""), (550000, "its least piece passes 64 MiB")])
def test_the_most_outputs_of_a_float_head(build, tmp_path, outputs, says):
    done = attempt(*caps(10, 512), build / "dunlin", "info", with_a_float_head(outputs, tmp_path))
    assert done.returncode == bool(says) and says in done.stderr, done.stderr


def test_bad_files_are_refused(copy_of, model_probe):
    folder = copy_of("zero-points")
    graph, config = (folder / "model.onnx").read_bytes(), json.loads((folder / "genai_config.json").read_text())
    for damaged, says in (graph[:-1000], "cut short"), (POINTER, "Git LFS"), (b"\xff" * 99, "not an ONNX file"):
        (folder / "model.onnx").write_bytes(damaged)
        model_probe.refuses(folder, status=FORMAT, says=says)
    (folder / "model.onnx").write_bytes(graph)
    (folder / "config.json").write_text('{"model_type": "qwen2", "quantization_config": {}}')  # of no account
    assert model_probe.open(folder)["architecture"] == "qwen2"
    for change, status, says in (
        ({"type": "gemma2"}, UNSUPPORTED, 'architecture "gemma2" is not supported in ONNX'),
        ({"decoder": {"filename": "../export/model.onnx"}}, FORMAT, "not a file within the folder"),
    ):
        (folder / "genai_config.json").write_text(json.dumps({"model": config["model"] | change}))
        model_probe.refuses(folder, status=status, says=says)
