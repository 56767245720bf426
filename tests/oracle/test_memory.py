"""A load streams the weights, so the host's memory does not grow with the model."""

import re
import sys

from file_kit import outline, shapes_of, write_holes
from runners import run

LIMIT = 256  # MB
# A child's peak starts at the size of its parent, so a small process stands between this one and dunlin.
PEAK = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6)"""


def megabytes(build, folder, vocabulary):
    """The peak of resident memory, and how much of that is the weights' buffers on a GPU that the CPU emulates."""
    model = outline("llama-wide", vocab_size=vocabulary, tie_word_embeddings=True, num_hidden_layers=1)
    model.config.save_pretrained(folder)
    write_holes(folder / "model.safetensors", shapes_of(model))
    options = [folder, "--tier", "baseline", "--context", 64]
    info = run(build / "dunlin", "info", *options).stdout
    emulated = re.search(r"kind +(\w+)", info)[1] == "software"
    peak = run(sys.executable, "-c", PEAK, build / "dunlin", "eval", *options, "--ids", 1, "--logits", folder / "row")
    return float(peak.stdout), emulated * float(re.search(r"weights ([\d.]+)", info)[1])


def test_host_memory_during_a_load(build, tmp_path):
    """The small model gives the cost of the driver and its compiler. The large one has a tensor of 400 MB."""
    small, large = (megabytes(build, tmp_path / str(size), size) for size in (301, 262_144))
    growth, buffers = large[0] - small[0], large[1] - small[1]
    print(f"peak {large[0]:.0f} MB: {small[0]:.0f} as for a small model, {buffers:.0f} of GPU buffers")
    assert growth > 0.9 * buffers, "the buffers are not resident, so subtracting them would hide a copy"
    assert growth - buffers < LIMIT
