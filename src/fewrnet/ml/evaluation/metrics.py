"""Image quality and mask metrics for one cleaned image."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from fewrnet.imageops import ImageArray, Mask, to_planar
from fewrnet.ml.datasets.pairs import Pair
from fewrnet.ml.models.loss_networks import LPIPS, compute_ssim

MAX_PSNR_DB = 60  # An exact match has infinite PSNR, which would dominate a mean.
MAX_LPIPS_TILE_SIZE_PX = 1024


def compute_pixel_metrics(cleaned: ImageArray, mask: Mask, pair: Pair) -> dict[str, float]:
    """Compare a method's uint8 RGB output and its mask with the targets in `pair`.

    Returns:
        The metrics by name. RMSE is in 8-bit levels. `rmse_in_mask` is absent if the target mask is empty.
    """
    squared_errors, target = (cleaned.astype(np.float64) - pair.clean) ** 2, pair.mask > 0
    rmse, intersection, union = math.sqrt(squared_errors.mean()), int((mask & target).sum()), int((mask | target).sum())
    return {
        "psnr": min(MAX_PSNR_DB, 20 * math.log10(255 / max(rmse, 1e-9))),
        "ssim": compute_ssim(_to_tensor(cleaned).double(), _to_tensor(pair.clean).double()).item(),
        "rmse": rmse,
        "mask_f1": 2 * intersection / (intersection + union) if union else 1,
        "mask_iou": intersection / union if union else 1,
    } | ({"rmse_in_mask": math.sqrt(squared_errors[target].mean())} if target.any() else {})


@torch.inference_mode()
def compute_lpips(lpips: LPIPS, outputs: Sequence[ImageArray], clean: ImageArray, device: torch.device) -> list[float]:
    """Return each output's mean LPIPS over equal tiles, because VGG's features for a whole page need gigabytes."""
    row_count, column_count = (math.ceil(size / MAX_LPIPS_TILE_SIZE_PX) for size in clean.shape[:2])
    images = torch.cat([_to_tensor(image) for image in (clean, *outputs)]).to(device)
    distances = [
        lpips(tile[1:], tile[:1])
        for band in images.tensor_split(row_count, 2)
        for tile in band.tensor_split(column_count, 3)
    ]
    return torch.stack(distances).mean(0).tolist()


def _to_tensor(image: ImageArray) -> torch.Tensor:
    return torch.from_numpy(to_planar(image))[None]
