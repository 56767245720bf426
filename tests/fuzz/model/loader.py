"""Seeds for loader.c: the small model of each family, as a folder and as GGUF."""

import itertools
import json
import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[2] / "oracle"))

import gguf
import models


def outline(path):
    if path.suffix == ".gguf":
        reader = gguf.GGUFReader(path)
        keys = {key: field.contents() for key, field in reader.fields.items() if not key.startswith("GGUF.")}
        return {"keys": keys, "tensors": {t.name: [t.tensor_type, *t.shape[::-1].tolist()] for t in reader.tensors}}
    if path.suffix == ".safetensors":
        with path.open("rb") as file:
            header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        return {"tensors": {name: [t["dtype"], *t["shape"]] for name, t in header.items() if "dtype" in t}}
    return json.loads(path.read_text())


SEEDS = [
    *itertools.product(models.FAMILIES, ["f32", "gguf-32s"]),
    *itertools.product(models.FOLDER_FAMILIES, ["f32"]),
    *itertools.product(["llama3", "phi4-mini", "qwen3"], ["bf16-sharded", "gguf-split"]),
    ("qwen3-moe", "f16-fused"),
    ("gpt-oss", "mxfp4"),
]

for name, form in SEEDS:
    with tempfile.TemporaryDirectory() as folder:
        models.write(models.make(name), form, Path(folder))
        files = {path.name: outline(path) for path in sorted(Path(folder).iterdir())}
    (Path(sys.argv[1]) / f"{name}-{form}").write_text(json.dumps(files, separators=(",", ":")))
