"""An allocation that fails or a device that is lost gives an error, and leaves nothing behind: see tests/faults.

Leaks of memory show only in a sanitized build. By default it tries a seeded sample of the call stacks. With
DUNLIN_TEST_FULL=1 it tries every allocation on the host and the GPU, and every point of device loss; and each call
stack that uses an arena or a buffer, in several of its calls.
"""

import itertools
import json
import os

import models
import pytest
from mock_hub import REPO, MockHub
from runners import FULL, run
from server_kit import Tiny
from test_onnx import exported  # noqa: F401

ALL = 10**9
KINDS = ("host", "gpu", "loss")


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return Tiny(tmp_path_factory.mktemp("tiny")).path


def inject(build, kind, gpu, stage, model, stacks, every=True, **variables):
    """`every` is false for further models, and where each try compiles: one call of each stack must do there."""
    # What lavapipe's globals point to would look like a leak once it is unloaded.
    env = os.environ | {"VK_LOADER_DISABLE_DYNAMIC_LIBRARY_UNLOADING": "1", "GALLIVM_PERF": "nopt"} | variables
    passes = [(kind, ALL if FULL else stacks, 1)]
    if FULL and every:
        passes = [("host", ALL, 4), ("heap", ALL, ALL)] if kind == "host" else [(kind, ALL, ALL)]
    for fault, *sample in passes:
        counts = json.loads(run(build / "tests" / "faults_probe", fault, gpu, stage, model, *sample, env=env).stdout)
        print(fault, counts)
        assert counts["errors"] > 0


def test_opening_a_model_and_reading_text(build, tiny):
    inject(build, "host", "hollow", "model", tiny, ALL)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("stage", ["load", "draft", "operators"])
def test_loading(build, tiny, stage, kind):
    inject(build, kind, "hollow", stage, tiny, 12)


@pytest.mark.parametrize("kind", ["host", "loss"])
def test_requests(build, tiny, kind):
    inject(build, kind, "hollow", "requests", tiny, ALL)


@pytest.mark.parametrize("stage", ["constraint", "chat", "calls"])
def test_replies(build, tiny, stage):
    inject(build, "host", "real", stage, tiny, 20)


@pytest.mark.parametrize("stage", ["load", "calls", *["chat", "operators"] * FULL])
def test_losing_a_device_that_computes(build, tiny, stage):
    inject(build, "loss", "real", stage, tiny, 2, every=False)


def try_model(build, path, kinds):
    inject(build, "host", "hollow", "model", path, ALL)
    for kind in kinds:
        inject(build, kind, "hollow", "load", path, 6, every=False)
    inject(build, "host", "hollow", "requests", path, 4)


SAMPLE = [("qwen3.5-moe", "bf16-sharded", ["host"]), ("gpt-oss", "mxfp4", ["gpu"]), ("gemma4", "gguf-split", ["loss"])]
EVERY = [(name, form, KINDS) for name, form in zip(models.FAMILIES, itertools.cycle(["gguf-32s", "f16-fused"]))]


@pytest.mark.parametrize("name, form, kinds", SAMPLE + EVERY * FULL)
def test_families(build, tmp_path, name, form, kinds):
    try_model(build, models.write(models.make(name), form, tmp_path)[0], kinds)


@pytest.mark.parametrize("name", ["longrope-if", *["tied-8-bit-head", "repeated-heads", "floats"] * FULL])
def test_onnx_exports(build, exported, name):  # noqa: F811
    try_model(build, exported(name), KINDS if FULL else [])


def test_a_pull(build, tiny, tmp_path):
    with MockHub() as hub:
        hub.files = {path.name: path.read_bytes() for path in tiny.iterdir()}
        inject(build, "host", "hollow", "pull", f"hf:{REPO}", 20, HF_ENDPOINT=hub.url, HF_HOME=str(tmp_path))
    caches = list(tmp_path.iterdir())
    assert len(caches) > 20
    for cache in caches:
        hub.check_cache(cache)
