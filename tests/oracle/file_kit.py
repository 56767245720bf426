"""Model files to open, to change and to damage."""

import functools
import json
import math
import os
import struct

import conversion
import models
import safetensors.torch
import torch

HTML = b"\n<!DOCTYPE html>\n<html><body>Sign in to continue</body></html>\n"
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 123456\n"

make = functools.cache(models.make)


def folder_of(name, path, **options):
    models.write_safetensors(make(name), path, **options)
    return path


def edit_json(path, changes, drop=()):
    settings = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({key: value for key, value in settings.items() if key not in drop}))


def edit_weights(folder, changes):
    """None removes a tensor."""
    tensors = safetensors.torch.load((folder / "model.safetensors").read_bytes()) | changes
    safetensors.torch.save_file({k: v for k, v in tensors.items() if v is not None}, folder / "model.safetensors")


def shapes_of(model):
    return {key: list(weight.shape) for key, weight in conversion.weights(model)}


def outline(name, **changes):
    """The model with no values in its weights, so it may have any size."""
    with torch.device("meta"):
        return models.make(name, **changes)


def write_holes(path, shapes, gap=0):
    """BF16 zeros as a sparse safetensors file, which takes neither time nor room. `gap` bytes part the tensors."""
    header, end = {}, 0
    for name, shape in shapes.items():
        start = max(end + gap, 0)
        end = start + 2 * math.prod(shape)
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text)
    os.truncate(path, 8 + len(text) + end)
