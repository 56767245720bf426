"""The baseline and subgroup shaders pass naga's validator, and its writers for Metal and D3D12.

By default it takes a seeded sample of each kernel's compositions, and all of them with DUNLIN_TEST_FULL=1.
"""

import collections
import random
import re
import shutil
import zlib

import models
import numpy as np
import pytest
from operator_cases import SEEDED, Cases
from operators_kit import unbound
from runners import FULL, ROOT, attempt, run

NAGA_VERSION = "30.0.1"
TIERS = ("baseline", "subgroup")
SAMPLE = 4  # of each kernel


@pytest.fixture(scope="module")
def naga():
    own = ROOT / ".deps" / "naga"
    program = shutil.which("naga", path=own / "bin") or shutil.which("naga")
    if not program:
        if not shutil.which("cargo"):
            pytest.skip("neither naga nor cargo is installed")
        run("cargo", "install", "--quiet", "--debug", "--locked", "--root", own, f"naga-cli@{NAGA_VERSION}")
    return program or own / "bin" / "naga"


def translate(naga, texts, folder):
    """Returns the kernels that it saw."""
    kernels = collections.defaultdict(dict)
    for shader in "".join(texts).split("\f")[:-1]:
        title, wgsl = shader.split("\n", 1)
        # Safari refuses very long literals, and those at the very edge of f32.
        assert not re.search(r"\d{20}|\de\+?3[89]", wgsl), title
        kernels[title.split()[1]][wgsl] = shader
    rejected = []
    for kernel, shaders in kernels.items():
        shaders = list(shaders.values())
        for i, shader in enumerate(shaders if FULL else random.Random(0).sample(shaders, min(SAMPLE, len(shaders)))):
            source = folder / f"{kernel.removesuffix('.wgsl').replace('/', '-')}-{i}.wgsl"
            # Naga has subgroups, but not the directive that asks for them.
            source.write_text(shader.replace("enable subgroups;", ""))
            outputs = source.with_suffix(".metal"), source.with_suffix(".hlsl")
            command = [naga, "--metal-version", "2.3", "--shader-model", "60", source, *outputs]
            done = attempt(*command)
            if (
                done.returncode
                or "kernel void" not in outputs[0].read_text()
                or "numthreads" not in outputs[1].read_text()
            ):
                rejected.append(f"{source}: {done.stderr[:1000]}")
    assert not rejected, "\n".join(rejected)
    return set(kernels)


def test_the_engine(build, naga, tmp_path):
    texts = []
    caches = {"phi4-wide": ("f16", "q8_0,q4_0"), "qwen3": ("turbo4,int8",), "qwen3.5": ("f16",), "lfm2": ("f16",)}
    caches |= {"gpt-oss": ("f16",), "qwen3.5-moe": ("f16",)}
    for name, kinds in caches.items():
        types = (*models.BLOCKS, *models.FLOATS) if name.endswith("wide") else ("F16",)
        (model,) = models.write_gguf(models.make(name), tmp_path / f"{name}.gguf", types)
        for kv, tier in ((kv, tier) for kv in kinds for tier in TIERS):
            texts.append(
                run(build / "tests" / "shaders_probe", model, kv, tier, "nvidia", "amd", "apple", "intel").stdout
            )
    seen = translate(naga, texts, tmp_path)
    assert {"matmul/vector.wgsl", "matmul/threads.wgsl", "attention/decode.wgsl", "attention/tiled.wgsl"} <= seen
    assert "attention/rows.wgsl" in seen
    assert {f"recurrent/{name}.wgsl" for name in ("step", "prepare", "scan", "finish", "short")} <= seen
    assert {f"experts/{name}.wgsl" for name in ("router", "choose", "spread")} <= seen


def test_the_operators(devices, naga, tmp_path):
    texts = []
    for name, make in SEEDED.items():
        for dtype in (np.float32, np.float16):
            node = unbound(make(Cases(zlib.crc32(name.encode()), dtype)))
            texts += [devices(tier, "checked").text("compose", nodes=[node]) for tier in TIERS]
    entry_points = (ROOT / "kernels" / "onnx").rglob("*.wgsl")
    shared = {"tensor", "turn", "run", "history"}
    expected = {str(file.relative_to(ROOT / "kernels")) for file in entry_points if file.stem not in shared}
    assert expected <= translate(naga, texts, tmp_path)


def test_dump_shaders(build, naga, tmp_path):
    (model,) = models.write_gguf(models.make("mistral", num_hidden_layers=1), tmp_path / "model.gguf", ("Q4_0",))
    command = [build / "dunlin", "eval", model, "--ids", "1,2", "--tier", "baseline", "--chunk", "1", "--dump-shaders"]
    run(*command, tmp_path / "shaders")
    files = sorted((tmp_path / "shaders").iterdir())
    assert any(file.name.endswith("-weights-repack.wgsl") for file in files)
    assert any("FORMAT=q4_0" in file.read_text().split("\n")[0] for file in files)
    run(naga, "--bulk-validate", *files)

    done = attempt(*command, model / "shaders")
    assert done.returncode == 1 and f"cannot write shaders into {model}/shaders" in done.stderr
