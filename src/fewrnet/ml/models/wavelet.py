"""The one-level stationary Haar wavelet transform (SWT) and its inverse (equations 3 and 6).

There is no decimation, so every band has the input's size. Borders wrap, as in PyWavelets' `swt2` with `norm=True`.
"""

import torch
from torch import Tensor


def _split_bands(x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    neighbor = x.roll(-1, dim)
    return (x + neighbor) / 2, (x - neighbor) / 2


def _merge_bands(low: Tensor, high: Tensor, dim: int) -> Tensor:
    return (low + high + (low - high).roll(1, dim)) / 2


def compute_swt(x: Tensor) -> tuple[Tensor, Tensor]:
    """Transform `x`, of shape (batch, channels, height, width).

    Returns:
        The LL band, and the LH, HL and HH bands concatenated along the channel axis.
    """
    low, high = _split_bands(x, 3)
    (ll, lh), (hl, hh) = _split_bands(low, 2), _split_bands(high, 2)
    return ll, torch.cat([lh, hl, hh], 1)


def compute_inverse_swt(ll: Tensor, details: Tensor) -> Tensor:
    """Reconstruct a tensor from the two outputs of `compute_swt`."""
    lh, hl, hh = details.chunk(3, 1)
    return _merge_bands(_merge_bands(ll, lh, 2), _merge_bands(hl, hh, 2), 3)
