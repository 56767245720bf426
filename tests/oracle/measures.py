"""How far rows of logits are from a reference. Logits that are not finite are an error, not a figure."""

import numpy as np
import torch

# Bounds on the error of the worst position, as a share of the spread of its logits. Rounding to f16 costs 0.02% and
# rounding to int8 in blocks of 32 costs 0.5%, at each of some twenty operands; softmax amplifies a few of them.
F16_BOUND, INT8_BOUND = 0.005, 0.06


def _log_softmax(logits):
    assert np.isfinite(logits).all()
    return torch.tensor(logits, dtype=torch.float64).log_softmax(1)


def mean_kl(reference, actual):
    assert actual.shape == reference.shape
    p, q = _log_softmax(reference), _log_softmax(actual)
    return (p.exp() * (p - q)).sum(1).mean().item()


def perplexity(logits, ids):
    return torch.nn.functional.nll_loss(_log_softmax(logits[:-1]), torch.tensor(ids[1:])).exp().item()


def relative_rms(reference, actual):
    """The error of each position, as a share of the spread of its logits."""
    assert actual.shape == reference.shape and np.isfinite(actual).all()
    return np.sqrt(np.mean((actual - reference) ** 2, axis=1)) / reference.std(axis=1)


def worst_error(actual, reference):
    return relative_rms(reference, actual).max()
