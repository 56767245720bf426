"""On the real model, dunlin's distributions stay close to those of `transformers` in f32. Run with -s for figures."""

import functools
from pathlib import Path

import models
import pytest
import torch
import transformers
from runners import TIERS, dunlin_logits

CACHE = Path(__file__).resolve().parents[2] / ".deps" / "models"
TEXT = (
    "The dunlin is a small wading bird that breeds on the Arctic tundra and spends the winter on muddy coasts. "
    "When a falcon appears, thousands of them rise at once and turn together, so that the flock flashes from grey "
    "to white. Why do they never collide? Each bird watches only 6 or 7 neighbours."
)


def mean_kl(reference, actual):
    assert actual.shape == reference.shape
    p, q = (torch.tensor(rows, dtype=torch.float64).log_softmax(1) for rows in (reference, actual))
    assert q.isfinite().all()
    return (p.exp() * (p - q)).sum(1).mean().item()


@pytest.fixture(scope="module")
def model(real_model):
    return transformers.AutoModelForCausalLM.from_pretrained(real_model, dtype=torch.float32).requires_grad_(False)


@pytest.fixture(scope="module")
def ids(real_model):
    return transformers.AutoTokenizer.from_pretrained(real_model)(TEXT)["input_ids"]


@pytest.fixture(scope="module")
def float_logits(model, ids):
    return models.logits(model, ids)


@pytest.mark.parametrize("tier", TIERS)
def test_float_weights(build, real_model, ids, float_logits, tier):
    kl = mean_kl(float_logits, dunlin_logits(build, real_model, ids, "--tier", tier))
    print(f"BF16 weights, {len(ids)} tokens, {tier}: KL {kl:.2e}")
    assert kl < 0.001


@pytest.fixture(scope="module", params=["Q4_0", "Q4_K_M"])
def quantized(request, real_model, model, ids, llama_cpp, tmp_path_factory):
    """The file, the logits of its dequantized weights in f32, and llama.cpp's KL from those for a size of chunk."""
    path = CACHE / real_model.name / f"{request.param}.gguf"  # the folder is named for the commit
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        [source] = models.write_gguf(model, tmp_path_factory.mktemp("real") / "F16.gguf", ("F16",))
        llama_cpp.quantize(source, path.with_suffix(".part"), request.param)
        path.with_suffix(".part").rename(path)
        source.unlink()
    reference = models.logits(models.read_gguf(model, [path]), ids)
    return path, reference, functools.cache(lambda chunk: mean_kl(reference, llama_cpp.logits(path, ids, chunk)))


@pytest.mark.parametrize("tier, chunk", [*((tier, None) for tier in TIERS), (None, 1)])
def test_quantized_weights(build, ids, quantized, tier, chunk):
    path, reference, llama_cpp_kl = quantized
    options = ["--tier", tier] if tier else ["--chunk", chunk]
    ours, theirs = mean_kl(reference, dunlin_logits(build, path, ids, *options)), llama_cpp_kl(chunk)
    print(f"{path.stem}, {tier or 'decode'}: KL {ours:.2e}, llama.cpp {theirs:.2e}, ratio {ours / theirs:.2f}")
    assert theirs < 0.02, "llama.cpp reads the file differently, so it is no measure"
    assert ours <= 1.25 * theirs
