"""Writes seeds: the smallest decoders that have each form that the ONNX importer knows. Weights are external."""

import sys
from pathlib import Path

import numpy as np

from onnx import TensorProto as T
from onnx import helper, numpy_helper

WIDTH, SIZE, VOCABULARY = 32, 8, 3
MICROSOFT = ("GatherBlock", "GroupQuery", "MatMulNBits", "MultiHead", "QuickGelu", "Rotary", "Skip")


class Graph:
    def __init__(self, *forms):
        self.forms, self.nodes, self.constants = forms, [], []

    def name(self):
        """Of one byte, so that a mutation often joins two other nodes."""
        return chr(ord("#") + len(self.nodes) + len(self.constants))

    def op(self, kind, *inputs, more=(), **attributes):
        name, domain = self.name(), "com.microsoft" if kind.startswith(MICROSOFT) else None
        self.nodes.append(helper.make_node(kind, inputs, [name, *more], domain=domain, **attributes))
        return name

    def inline(self, values):
        return self.op("Constant", value=numpy_helper.from_array(np.array(values)))

    def stored(self, kind, *dims):
        tensor = T(name=self.name(), dims=dims, data_type=kind, data_location=T.EXTERNAL)
        for key, value in ("location", "d"), ("offset", "64"):
            tensor.external_data.add(key=key, value=value)
        self.constants.append(tensor)
        return tensor.name

    def linear(self, x, rows):
        if "floats" in self.forms:
            return self.op("MatMul", x, self.stored(T.FLOAT, WIDTH, rows))
        parts = self.stored(T.UINT8, rows, 2, 8), self.stored(T.FLOAT16, 2 * rows)
        zeros = [self.stored(T.UINT8, rows)] if "zeros" in self.forms else []
        return self.op("MatMulNBits", x, *parts, *zeros, K=WIDTH, N=rows, bits=4, block_size=16)

    def norm(self, x, size=WIDTH):
        return self.op("SimplifiedLayerNormalization", x, self.stored(T.FLOAT, size), epsilon=1e-6)

    def add_and_norm(self, stream, block):
        if "floats" in self.forms:
            total = self.op("Add", stream, block)
            return total, self.norm(total)
        gains, total = self.stored(T.FLOAT16, WIDTH), self.name() + "+"
        more = "", "", total
        return total, self.op("SkipSimplifiedLayerNormalization", stream, block, gains, more=more, epsilon=1e-6)

    def tables(self):
        def pair(*parts):
            angles = np.concatenate([np.outer(np.arange(rows), [speed, 0.1]) for rows, speed in parts])
            return [numpy_helper.from_array(f(angles).astype(np.float16), f.__name__) for f in (np.cos, np.sin)]

        if "if" not in self.forms:
            self.constants += pair((2, 1), (6, 0.5)) if "joined" in self.forms else pair((6, 1))
            return "cos", "sin"
        outputs = [helper.make_empty_tensor_value_info(name) for name in ("cos", "sin")]
        long, short = (helper.make_graph([], "", [], outputs, pair(part)) for part in ((6, 0.5), (2, 1)))
        test = self.op("Greater", self.op("Shape", "mask"), self.inline(2))
        return self.op("If", test, more=["sines"], then_branch=long, else_branch=short), "sines"

    def repeated(self, x):
        x = self.op("Concat", "past", self.op("Transpose", x, perm=[0, 2, 1, 3]), axis=2)
        x = self.op("Expand", self.op("Unsqueeze", x, self.inline([2])), "shape")
        return self.op("Transpose", self.op("Reshape", x, "shape"), perm=[0, 2, 1, 3])

    def attention(self, x):
        tables, packed = self.tables(), self.op("Add", self.linear(x, 8 * SIZE), self.stored(T.FLOAT, 8 * SIZE))
        if "repeated" not in self.forms:
            inputs = packed, "", "", "past", "past", "lengths", "total", *tables
            return self.op(
                "GroupQueryAttention", *inputs, num_heads=4, kv_num_heads=2, do_rotary=1, local_window_size=3
            )
        q = self.op("Split", packed, self.inline([4 * SIZE, 2 * SIZE, 2 * SIZE]), more=["keys", "values"], axis=-1)
        turn = "positions", *tables
        q, k = (
            self.op("RotaryEmbedding", self.norm(each, SIZE), *turn, rotary_embedding_dim=4) for each in (q, "keys")
        )
        return self.op("MultiHeadAttention", q, self.repeated(k), self.repeated("values"), "", "", "mask", num_heads=4)

    def embedding(self):
        if "floats" in self.forms:
            return self.op("Gather", self.op("Transpose", self.stored(T.FLOAT, WIDTH, VOCABULARY)), "ids")
        if "zeros" in self.forms:
            codes, more = self.stored(T.INT4, VOCABULARY, WIDTH), [self.stored(T.INT4, VOCABULARY, 2)]
            return self.op(
                "GatherBlockQuantized", codes, "ids", self.stored(T.FLOAT, VOCABULARY, 2), *more, block_size=16
            )
        codes = self.op("Reshape", self.stored(T.UINT8, VOCABULARY, 1, 64), "shape")
        x = self.op("GatherBlockQuantized", codes, "ids", self.stored(T.FLOAT, VOCABULARY), bits=8, block_size=64)
        return self.op("Slice", x, self.inline([0]), self.inline([WIDTH]), self.inline([-1]))

    def model(self):
        stream = self.embedding()
        stream, x = self.add_and_norm(stream, self.linear(self.attention(self.norm(stream)), WIDTH))
        gate = self.op("Split", self.linear(x, 2 * WIDTH), more=["up"], axis=-1)
        silu = (
            self.op("QuickGelu", gate, alpha=1.0)
            if "if" in self.forms
            else self.op("Mul", gate, self.op("Sigmoid", gate))
        )
        _, x = self.add_and_norm(stream, self.linear(self.op("Mul", silu, "up"), WIDTH))
        logits = self.linear(self.op("Gather", x, "last", axis=1), VOCABULARY)
        self.nodes.append(helper.make_node("Cast", [logits], ["logits"], to=T.FLOAT))
        return helper.make_model(helper.make_graph(self.nodes, "", [], [], self.constants)).SerializeToString()


for forms in ["plain"], ["if", "zeros"], ["joined", "floats"], ["repeated", "zeros"]:
    (Path(sys.argv[1]) / "-".join(forms)).write_bytes(Graph(*forms).model())
