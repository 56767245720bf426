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

        if room:  # the reference's present ends in zeros, where a cache keeps what it held: here, NaN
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
