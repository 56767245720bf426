"""Seeded cases of each operator, with the outputs of ONNX Runtime's CPU provider."""

import dataclasses

import numpy as np
from operators_kit import Case, Nibbles


class Cases:
    def __init__(self, seed, dtype):
        self.random, self.dtype = np.random.default_rng(seed), dtype

    def normal(self, *shape, scale=1.0):
        return (scale * self.random.standard_normal(shape)).astype(self.dtype)

    def bytes(self, *shape):
        return self.random.integers(0, 256, shape, np.uint8)

    def tables(self, positions, pairs):
        angles = self.random.uniform(0, 7, (positions, pairs))
        return [np.cos(angles).astype(self.dtype), np.sin(angles).astype(self.dtype)]

    def norm(self, shape, axis=-1, outlier=1):
        x = self.normal(*shape)
        x.flat[3] *= outlier
        attributes = {"axis": axis, "epsilon": 1e-3}
        return Case("SimplifiedLayerNormalization", attributes, [x, self.normal(*shape[axis:])]).solved()

    def skip_norm(self, shape, skip=None, bias=False):
        inputs = [self.normal(*shape), self.normal(*skip or shape), self.normal(shape[-1])]
        inputs += [self.normal(shape[-1])] * bias
        return Case("SkipSimplifiedLayerNormalization", {"epsilon": 1e-5}, inputs).solved((True, False, False, True))

    def rotary(self, shape, pairs, start=None, **attributes):
        ids = self.random.integers(0, 40, (shape[0], shape[-2])) if start is None else np.array([start])
        return Case("RotaryEmbedding", attributes, [self.normal(*shape), ids, *self.tables(40, pairs)]).solved()

    def matmul(self, rows, K, N, bits, block, zero_points=False, bias=False, accuracy=0, size=1.0):
        blocks = -(-K // block)
        inputs = [
            self.normal(*rows, K, scale=size),
            self.bytes(N, blocks, block * bits // 8),
            self.normal(N, blocks, scale=2.0**-bits),
            self.bytes(N, -(-blocks * bits // 8)) if zero_points else None,
            None,
            self.normal(N) if bias else None,
        ]
        case = Case("MatMulNBits", {"K": K, "N": N, "bits": bits, "block_size": block}, inputs).solved()
        return dataclasses.replace(case, attributes={**case.attributes, "accuracy_level": accuracy})

    def gather(self, kind, shape, block, indices, zero_points=False, bits=4, gather_axis=0, quantize_axis=-1):
        """`shape` counts codes."""
        packed = 8 // bits if kind == "uint8" else 1
        blocks = list(shape)
        blocks[quantize_axis] = -(-shape[quantize_axis] // block)

        def codes(dims):
            if kind == "uint8":
                return self.bytes(*dims[:-1], -(-dims[-1] // packed))
            return Nibbles(self.random.integers(0, 16, dims) - 8 * (kind == "int4"), kind == "int4")

        attributes = {"bits": bits, "block_size": block, "gather_axis": gather_axis, "quantize_axis": quantize_axis}
        inputs = [codes(shape), indices, self.normal(*blocks), codes(blocks) if zero_points else None]
        return Case("GatherBlockQuantized", attributes, inputs).solved()

    def multi_head(self, size, length, keys=None, past=None, present=(False, False), **more):
        """`more` has attributes, and these: value_size, form (split, heads, qkv or kv), bias, mask, scores."""
        B, N, form = 2, 2, more.pop("form", "split")
        keys, value_size, mask = keys or length, more.pop("value_size", size), more.pop("mask", None)
        total = keys + (past if past and any(present) else 0)
        q, k, v = self.normal(B, length, N * size), self.normal(B, keys, N * size), self.normal(B, keys, N * value_size)
        heads = [x.reshape(B, x.shape[1], N, -1) for x in (q, k, v)]
        inputs = [q, *(x.transpose(0, 2, 1, 3).copy() for x in heads[1:])] if form == "heads" else [q, k, v]
        inputs.append(self.normal(N * (2 * size + value_size)) if more.pop("bias", False) else None)
        if mask == 1:
            inputs.append(self.random.integers(1, total + 1, B, np.int32))
        elif mask:
            inputs.append(self.random.integers(0, 2, (B, length, total) if mask == 3 else (B, total), np.int32))
            inputs[-1][..., 0] = 1
        else:
            inputs.append(None)
        scores = more.pop("scores", None)
        inputs.append(self.normal(*scores, length, total) if scores else None)
        inputs += [None if past is None else self.normal(B, N, past, each) for each in (size, value_size)]

        # The reference takes no packed forms, gives both presents or neither, and is spared a past that it ignores.
        used = any(present)
        case = Case("MultiHeadAttention", {"num_heads": N, **more}, inputs if used else inputs[:6])
        outputs = case.solved((True, True, True) if used else (True,)).outputs
        outputs[1:] = [output if wanted else None for output, wanted in zip(outputs[1:], present, strict=False)]
        if form == "qkv":
            inputs[:3] = np.stack(heads, 3), None, None
        if form == "kv":
            inputs[1:3] = np.stack(heads[1:], 3), None
        return dataclasses.replace(case, inputs=inputs, outputs=outputs)

    def grouped(self, size, length, past, room=None, **more):
        """`past` is each sequence's; with `room`, the cache has so many positions and is updated in place.

        `more` has attributes, and these: heads, packed, pairs, ids, scores, sinks, norms, present.
        """
        N, G = more.pop("heads", (4, 2))
        B, total, pairs = len(past), max(past) + length, more.pop("pairs", 0)
        qkv = [self.normal(B, length, heads * size) for heads in (N, G, G)]
        inputs = [np.concatenate(qkv, 2), None, None] if more.pop("packed", False) else qkv
        inputs += [self.normal(B, G, room or max(past), size) for _ in range(2)]
        inputs += [np.array(past, np.int32) + length - 1, np.array([total], np.int32)]
        inputs += self.tables(total + 9, pairs) if pairs else [None, None]
        inputs.append(self.random.integers(0, 9, (B, length)) if more.pop("ids", False) else None)
        scores = more.pop("scores", None)
        inputs.append(self.normal(*scores, length, total) if scores else None)
        inputs += [self.normal(N, scale=3) if more.pop("sinks", False) else None, None, None]
        inputs += [self.normal(size) if more.get("norms") else None for _ in range(2)]
        norms, present = more.pop("norms", False), more.pop("present", (True, True))
        attributes = {"num_heads": N, "kv_num_heads": G, "do_rotary": int(pairs > 0), **more}
        case = Case("GroupQueryAttention", attributes, inputs)
        outputs = (self._normed(case, size) if norms else case).solved((True, True, True)).outputs

        if room:  # the reference's present ends in zeros, where a cache keeps what it held
            for side in (1, 2):
                for sequence, keys in enumerate(past):
                    inputs[2 + side][sequence, :, keys : keys + length] = np.nan
                    outputs[side][sequence, :, keys + length :] = inputs[2 + side][sequence, :, keys + length :]
        outputs[1:] = [output if wanted else None for output, wanted in zip(outputs[1:], present, strict=True)]
        return dataclasses.replace(case, outputs=outputs, in_place={1: 3, 2: 4} if room else {})

    @staticmethod
    def _normed(case, size):
        """The same with the heads' norms as nodes of their own, since the CPU provider has no fused form."""
        inputs = case.inputs[:14]
        for i in (0, 1):
            heads = [inputs[i].reshape(-1, size), case.inputs[14 + i]]
            norm = Case("SimplifiedLayerNormalization", {"epsilon": 1e-6}, heads).solved()
            inputs[i] = norm.outputs[0].reshape(inputs[i].shape)
        return dataclasses.replace(case, inputs=inputs)

    def paged(self, size, block, runs, spare_tokens=0, **more):
        """`runs` has each sequence's past and new tokens. The reference is GroupQueryAttention on one at a time."""
        seed = self.random.integers(1 << 30)
        longest = max(map(sum, runs))
        width = -(-longest // block)
        table = self.random.permutation(len(runs) * width).reshape(-1, width).astype(np.int32)
        first = Cases(seed, self.dtype).grouped(size, 1, [longest], **more)  # for what the sequences share
        G = first.attributes["kv_num_heads"]
        before = [self.normal(table.size, block, G, size) for _ in range(2)]
        after = [cache.copy() for cache in before]
        rows = []
        for blocks, (past, length) in zip(table, runs, strict=True):
            if not length:
                continue
            one = self.grouped(size, length, [past], **more)
            places = blocks[np.arange(past + length) // block], np.arange(past + length) % block
            one.inputs[3:5] = [cache[places][None, :past].transpose(0, 2, 1, 3).copy() for cache in before]
            one.inputs[7:] = first.inputs[7:]
            output, *present = (self._normed(one, size) if more.get("norms") else one).solved((True,) * 3).outputs
            for cache, side in zip(after, present, strict=True):
                cache[places] = side[0].transpose(1, 0, 2)
            rows.append([*one.inputs[:3], output])
            blocks[-(-(past + length) // block) :] = -1

        def joined(parts):  # tokens that belong to no sequence give zeros
            return None if parts[0] is None else np.pad(np.concatenate(parts, 1)[0], ((0, spare_tokens), (0, 0)))

        *qkv, output = map(joined, zip(*rows, strict=True))
        past, lengths = np.array(runs, np.int32).T
        inputs = [*qkv, *before, np.cumsum([0, *lengths], dtype=np.int32), past.copy(), table]
        inputs += [*first.inputs[7:9], None, first.inputs[11], *first.inputs[14:]]
        return Case("PagedAttention", first.attributes, inputs, [output, *after], {1: 3, 2: 4})


def ids(*values, dtype=np.int64):
    return np.array(values, dtype)


SEEDED = {
    "norm with an outlier": lambda c: c.norm((3, 1000), outlier=800),
    "norm of odd rows, over two axes": lambda c: c.norm((5, 3, 7), axis=1),
    "skip norm with a bias": lambda c: c.skip_norm((2, 3, 257), bias=True),
    "skip norm with one skip for all": lambda c: c.skip_norm((3, 2, 64), skip=(2, 64)),
    "rotary on part of a head": lambda c: c.rotary((2, 5, 3 * 128), 48, num_heads=3, rotary_embedding_dim=96),
    "rotary interleaved from a start": lambda c: c.rotary((2, 3, 5, 16), 8, start=7, interleaved=1),
    "gather int4 across blocks": lambda c: c.gather("int4", (3, 37, 5), 16, ids(2, -1, 4), True, 4, 2, 1),
    "gather uint4 inside": lambda c: c.gather("uint4", (3, 5, 33), 32, ids([4], [0], dtype=np.int32), gather_axis=1),
    "gather 2 bits": lambda c: c.gather("uint8", (9, 80), 16, ids(8, -9, 3), True, bits=2),
    "gather 4 bits": lambda c: c.gather("uint8", (9, 96), 32, ids([1, 2], [7, 7]), True),
    "gather 8 bits, and outside": lambda c: c.gather("uint8", (9, 2, 21), 16, ids(5, 9, -10, 1 << 32), bits=8),
    "matmul 2 bits": lambda c: c.matmul((2, 9), 100, 37, 2, 16, True, True),
    "matmul 2 bits, one row": lambda c: c.matmul((1,), 256, 33, 2, 64),
    "matmul 4 bits": lambda c: c.matmul((35,), 96, 70, 4, 32),
    "matmul 4 bits, large blocks": lambda c: c.matmul((3,), 700, 20, 4, 256, True),
    "matmul 4 bits, split columns": lambda c: c.matmul((7,), 2048, 9, 4, 128, bias=True),
    "matmul 8 bits": lambda c: c.matmul((17,), 75, 65, 8, 16, True),
    "matmul 8 bits, one row": lambda c: c.matmul((1,), 64, 16, 8, 32, bias=True),
    "matmul of large values": lambda c: c.matmul((6,), 32, 8, 4, 16, size=3000),
    "matmul on int8, one row": lambda c: c.matmul((1,), 160, 40, 4, 32, True, accuracy=4),
    "matmul on int8": lambda c: c.matmul((20,), 144, 40, 2, 16, accuracy=4),
    "cross attention": lambda c: c.multi_head(20, 5, 70, value_size=7, bias=True, mask=2, scale=0.3),
    "causal attention, packed": lambda c: c.multi_head(8, 40, form="qkv", unidirectional=1, bias=True, mask=1),
    "packed keys and values": lambda c: c.multi_head(
        16, 3, 9, form="kv", mask=3, scores=(1, 2), mask_filter_value=-3.0
    ),
    "ready-made keys and values": lambda c: c.multi_head(16, 2, 11, form="heads", bias=True, scores=(2, 1)),
    "grouped prompt": lambda c: c.grouped(
        32, 21, [0, 0], pairs=8, ids=True, packed=True, softcap=2.0, smooth_softmax=1
    ),
    "grouped window": lambda c: c.grouped(16, 40, [100], 160, local_window_size=33, sinks=True, heads=(6, 2)),
    "grouped decoding": lambda c: c.grouped(32, 1, [300, 5], 320, pairs=16, rotary_interleaved=1, ids=True, norms=True),
    "grouped with a bias": lambda c: c.grouped(24, 1, [7, 20], 32, scores=(2, 4), scale=0.5),
    "grouped, far past its cap": lambda c: c.grouped(16, 1, [9], 16, softcap=0.001),
    "grouped both ways": lambda c: c.grouped(16, 19, [0], causal=0, heads=(2, 1)),
    "paged": lambda c: c.paged(32, 16, [(70, 1), (5, 0), (0, 37), (15, 2)], 3, pairs=16, local_window_size=50),
    "paged and packed": lambda c: c.paged(16, 3, [(4, 1), (200, 1)], packed=True, sinks=True, softcap=3.0),
}
