"""What every oracle test can ask for: the build, the public test data, the real model and llama.cpp."""

import os
from pathlib import Path

import pytest
from runners import ROOT, LlamaCpp, Probe

REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="session")
def build():
    return ROOT / os.environ.get("DUNLIN_BUILD", "build")


@pytest.fixture(scope="session")
def test_data():
    if not os.environ.get("DUNLIN_TEST_DATA"):
        pytest.skip("DUNLIN_TEST_DATA names no folder of public test data")
    return Path(os.environ["DUNLIN_TEST_DATA"])


@pytest.fixture(scope="session")
def real_model():
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(REAL_MODEL, allow_patterns=["*.json", "*.safetensors"], ignore_patterns=["*/*"]))


@pytest.fixture
def quick_compiles(monkeypatch):
    """Turns off lavapipe's optimizer, for tests that spend more on compiling shaders than on running them."""
    monkeypatch.setenv("GALLIVM_PERF", "nopt")


@pytest.fixture(scope="session")
def model_probe(build):
    return Probe(build)


@pytest.fixture(scope="session")
def llama_cpp():
    return LlamaCpp(ROOT / ".deps" / "llama")


@pytest.fixture(scope="session")
def devices(build):
    """Opens each kind of the Operator API's device once: devices(tier, mode)."""
    from operators_kit import Device

    opened = {}

    def device(tier="auto", mode="checked"):
        if (tier, mode) not in opened:
            opened[tier, mode] = Device(build, tier, mode)
        return opened[tier, mode]

    yield device
    for each in opened.values():
        each.close()
