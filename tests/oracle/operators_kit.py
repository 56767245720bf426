"""Runs ONNX nodes through tests/probes/onnx/operators.c, and through ONNX Runtime's CPU provider."""

import dataclasses
import json
import os
import re
import subprocess

import numpy as np
import onnxruntime
import pytest
from runners import UNSUPPORTED

import onnx

WEIGHTS = (1, 2, 3)  # the inputs of MatMulNBits that are prepared
GUARD = b"\xff" * 8  # after each output; as floats, NaN


@dataclasses.dataclass
class Nibbles:
    """A tensor of int4 or uint4."""

    values: np.ndarray
    signed: bool

    @property
    def shape(self):
        return self.values.shape

    def tobytes(self):
        flat = np.append(self.values.ravel(), [0] * (self.values.size % 2)).astype(np.int64) & 15
        return (flat[::2] | flat[1::2] << 4).astype(np.uint8).tobytes()


def type_of(tensor):
    if isinstance(tensor, Nibbles):
        return onnx.TensorProto.INT4 if tensor.signed else onnx.TensorProto.UINT4
    return onnx.helper.np_dtype_to_tensor_dtype(tensor.dtype)


@dataclasses.dataclass
class Case:
    """A node with its inputs and its expected outputs. None is an absent tensor."""

    op: str
    attributes: dict
    inputs: list
    outputs: list = None
    in_place: dict = dataclasses.field(default_factory=dict)  # output: the input that it is

    def solved(self, wanted=(True,)):
        """With ONNX Runtime's outputs."""
        names = ["" if tensor is None else f"in{i}" for i, tensor in enumerate(self.inputs)]
        results = [f"out{i}" if want else "" for i, want in enumerate(wanted)]
        domain = "" if self.op == "SimplifiedLayerNormalization" else "com.microsoft"
        node = onnx.helper.make_node(self.op, names, results, domain=domain, **self.attributes)
        given = {name: tensor for name, tensor in zip(names, self.inputs, strict=True) if name}
        fed = {name: tensor for name, tensor in given.items() if not isinstance(tensor, Nibbles)}
        graph = onnx.helper.make_graph(
            [node],
            "case",
            [onnx.helper.make_tensor_value_info(name, type_of(t), t.shape) for name, t in fed.items()],
            [onnx.helper.make_empty_tensor_value_info(name) for name in results if name],
            [
                onnx.helper.make_tensor(name, type_of(t), t.shape, t.tobytes(), raw=True)
                for name, t in given.items()
                if name not in fed
            ],
        )
        opsets = [onnx.helper.make_opsetid("", 21), onnx.helper.make_opsetid("com.microsoft", 1)]
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        model = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()
        values = iter(onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"]).run(None, fed))
        return dataclasses.replace(self, outputs=[next(values) if want else None for want in wanted])


def public_cases(folder):
    def tensor(t):
        if t["data"] is None:
            return None
        if t["type"] in ("int4", "uint4"):
            return Nibbles(np.reshape(t["data"], t["dims"]), t["type"] == "int4")
        return np.array(t["data"]).astype(t["type"]).reshape(t["dims"])  # bytes wrap around, as in JavaScript

    for file in sorted(folder.glob("*.jsonc")):
        text = re.sub(r"/\*.*?\*/|//[^\n]*", "", file.read_text(), flags=re.DOTALL)
        for group in json.loads(re.sub(r",(?=\s*[]}])", "", text)):
            attributes = {a["name"]: a["data"] for a in group.get("attributes", [])}
            for case in group["cases"]:
                tensors = [[tensor(t) for t in case[side]] for side in ("inputs", "outputs")]
                yield f"{group['name']}: {case['name']}", Case(group["operator"], attributes, *tensors)


class Refusal(Exception):
    def __init__(self, status, message):
        super().__init__(message)
        self.status = status


class Device:
    def __init__(self, build, tier, mode, caps=()):
        command = [*caps, build / "tests" / "operators_probe", tier, mode]
        # To LeakSanitizer, what an unloaded driver kept would look lost.
        environment = os.environ | {"VK_LOADER_DISABLE_DYNAMIC_LIBRARY_UNLOADING": "1"}
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)
        try:
            self._reply()
        except Refusal as refusal:
            self.close()
            if refusal.status == UNSUPPORTED:
                pytest.skip(str(refusal))
            raise

    def close(self):
        self.process.communicate()
        assert self.process.returncode == 0

    def _reply(self):
        reply = json.loads(self.process.stdout.readline())
        data = self.process.stdout.read(reply["size"])
        if reply["status"]:
            raise Refusal(reply["status"], data.decode())
        return reply["value"], data

    def _call(self, do, payload=b"", **fields):
        self.process.stdin.write(json.dumps({"do": do, "size": len(payload), **fields}).encode() + b"\n" + payload)
        self.process.stdin.flush()
        return self._reply()

    def number(self, do, payload=b"", **fields):
        return self._call(do, payload, **fields)[0]

    def text(self, do, **fields):
        return self._call(do, **fields)[1].decode()

    def variants(self, head_size, dtype):
        lines = self.text("variants", head_size=head_size, exact=int(dtype == np.float32)).splitlines()
        return {line.split(" ", 1)[1]: int(line.split()[0]) for line in lines}

    def write(self, tensor, data):
        self._call("write", data, buffer=tensor["buffer"], offset=tensor["offset"])

    def read(self, tensor, like, guarded=False):
        data = self._call("read", buffer=tensor["buffer"], offset=tensor["offset"], bytes=like.nbytes + 8)[1]
        assert not guarded or data[like.nbytes :] == GUARD, "it wrote past the tensor"
        return np.frombuffer(data[: like.nbytes], like.dtype).reshape(like.shape)

    def tensor(self, array, dims=None, blank=False):
        """A buffer with the array, or with NaN in its place, at an offset and before a guard."""
        data = array.tobytes()
        data = (b"\xff" * len(data) if blank else data) + GUARD
        tensor = {**described(array, dims), "offset": 256}
        tensor["buffer"] = self.number("create", bytes=256 + (len(data) + 3) // 4 * 4)
        self.write(tensor, data)
        return tensor

    def prepare(self, case):
        node, payload = unbound(case), b""
        for i in WEIGHTS:
            if i < len(case.inputs) and case.inputs[i] is not None:
                node["inputs"][i]["data"] = len(payload)
                payload += case.inputs[i].tobytes()
        return self.number("prepare", payload, nodes=[node])

    def bind(self, case):
        node = unbound(case)
        prepared = WEIGHTS if case.op == "MatMulNBits" else ()
        if prepared:
            node["weights"] = self.prepare(case)
        for i, array in enumerate(case.inputs):
            if array is not None and i not in prepared:
                node["inputs"][i] = self.tensor(array)
        for i, array in enumerate(case.outputs):
            if array is not None:
                shared = i in case.in_place
                node["outputs"][i] = node["inputs"][case.in_place[i]] if shared else self.tensor(array, blank=True)
        return node

    def results(self, node, case):
        self.number("query", nodes=[node])
        self.number("run", program=self.number("record", nodes=[node]))
        pairs = zip(node["outputs"], case.outputs, strict=True)
        return [like if like is None else self.read(tensor, like, guarded=True) for tensor, like in pairs]

    def run(self, case, variant=0, shard_rows=0):
        self.number("force", variant=variant, shard_rows=shard_rows)
        try:
            return self.results(self.bind(case), case)
        finally:
            self.number("force")
            self.number("clear")

    def check(self, case, bound=None, **forced):
        for actual, expected in zip(self.run(case, **forced), case.outputs, strict=True):
            if expected is not None:
                assert_close(actual, expected, bound)


def described(array, dims=None):
    return {} if array is None else {"type": type_of(array), "dims": list(dims or array.shape)}


def unbound(case):
    """The node with no buffers, as for a query."""
    tensors = {"inputs": list(map(described, case.inputs)), "outputs": list(map(described, case.outputs))}
    return {"op": case.op, "attributes": dict(case.attributes), **tensors}


# The worst error, as a share of the largest expected value. An f16 has 11 bits: both sides round the result, and
# kernels round operands and attention's weights. Int8 activations in blocks of 16 have 8.
BOUNDS = {np.dtype(np.float32): 1e-5, np.dtype(np.float16): 2e-3}
INT8_BOUND = 1e-2


def assert_close(actual, expected, bound=None):
    assert actual.shape == expected.shape and np.isfinite(actual).all() and np.isfinite(expected).all()
    error = np.abs(actual.astype(np.float64) - expected).max(initial=0)
    assert error <= (bound or BOUNDS[expected.dtype]) * np.abs(expected.astype(np.float64)).max(initial=0)
