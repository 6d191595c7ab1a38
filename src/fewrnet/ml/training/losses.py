"""The losses of the `laptop` preset. Their dictionary keys are the names in `log.jsonl`."""

import torch
from torch import Tensor
from torch.nn import functional as F

from fewrnet.ml.models.detector import SUPERVISED_CONTEXT_CHANNELS, DetectorPrediction
from fewrnet.ml.models.network import Prediction
from fewrnet.ml.models.wavelet import compute_swt

type Batch = dict[str, Tensor]
type Losses = dict[str, Tensor]

HARD_NEGATIVE_PIXEL_COUNT = 48  # The number of highest-scoring unmarked pixels per page that get an extra penalty.
ERASURE_TOLERANCE = 0.06  # An output that is lighter than its target by more than this has erased content.


def sum_losses(losses: Losses) -> Tensor:
    """Return the sum of the weighted loss terms."""
    return torch.stack(list(losses.values())).sum()


def compute_rms(error: Tensor) -> Tensor:
    """Return the root mean square of each image in `error`, of shape (batch, channels, height, width)."""
    return (error.square().mean((1, 2, 3)) + 1e-6).sqrt()


def _compute_mask_loss(logits: Tensor, target: Tensor) -> Tensor:
    """Return the binary cross-entropy plus the smoothed Dice loss."""
    probability, image_axes = logits.sigmoid(), (1, 2, 3)
    overlap_loss = 1 - (2 * (probability * target).sum(image_axes) + 50) / (
        probability.sum(image_axes) + target.sum(image_axes) + 50
    )
    return F.binary_cross_entropy_with_logits(logits, target) + overlap_loss.mean()


def _compute_weighted_mean(weight: Tensor, values: Tensor) -> Tensor:
    return (weight * values).mean() / (weight.mean() + 0.02)


def compute_visible_error(image: Tensor, batch: Batch) -> Tensor:
    """Return `image` minus the target, ignoring overshoot where the target is white, since outputs are clipped."""
    error = image - batch["clean"]
    return torch.where(batch["clean"] > batch["ceiling"] - 1e-3, error.clamp(max=0), error)


def compute_crop_losses(prediction: Prediction, batch: Batch) -> Losses:
    """Return the weighted loss terms of the tile restorer."""
    localization, near_mask = prediction.localization, batch["near_mask"]
    is_blend_known, opacity = batch["known"], batch["opacity"].clamp(max=0.9)
    weight = near_mask * (1 + 1.5 * (1 - batch["clean"].mean(1, keepdim=True)).clamp(0, 1))
    fused_error = compute_visible_error(prediction.fused, batch)
    return {
        # The logarithm rewards halving a faint mark's residual nearly as much as halving a strong mark's.
        "fused": 0.6 * (compute_rms(fused_error) / 0.012).log1p().mean() + 5 * fused_error.abs().mean(),
        "erasure": 0.3 * (compute_rms(F.relu(fused_error - ERASURE_TOLERANCE)) / 0.012).log1p().mean(),
        "edges": 4 * compute_swt(fused_error)[1].abs().mean(),
        "damage": 25 * ((1 - near_mask) * fused_error.abs()).mean(),
        "restored": 3 * _compute_weighted_mean(weight, compute_visible_error(prediction.restored, batch).abs()),
        "shade": 0.5
        * _compute_weighted_mean(near_mask * is_blend_known, (localization.watermark - batch["shade"]).abs()),
        "opacity": 0.5 * _compute_weighted_mean(batch["mask"] * is_blend_known, (localization.opacity - opacity).abs()),
        "mask": 0.25 * _compute_mask_loss(localization.mask_logit, batch["mask"]),
    }


def compute_detector_losses(detection: DetectorPrediction, batch: Batch) -> Losses:
    """Return the weighted loss terms of the page detector."""
    target, blend_weight = batch["view_mask"], batch["view_coverage"] * batch["view_known"]
    background_mask = F.max_pool2d(target, 5, 1, 2) == 0
    hard_negative_logits = (
        torch.where(background_mask, detection.mask_logit, -20).flatten(1).topk(HARD_NEGATIVE_PIXEL_COUNT).values
    )
    trait_loss = F.binary_cross_entropy_with_logits(detection.trait_logits, batch["view_traits"], reduction="none")
    blend_error = (detection.color_delta - batch["view_shade"]).abs() + (
        detection.opacity - batch["view_opacity"]
    ).abs()
    return {
        "view mask": _compute_mask_loss(detection.mask_logit, target),
        "false alarms": 0.1 * F.softplus(hard_negative_logits).mean(),
        "view blend": 1.5 * _compute_weighted_mean(blend_weight, blend_error),
        "traits": 0.15 * _compute_weighted_mean(blend_weight, trait_loss),
    }


def compute_context_loss(context: Tensor, reference: Tensor, coverage: Tensor) -> Tensor:
    """Return the weighted distance between two detectors' unsupervised features, near marks that `reference` finds."""
    weight = F.max_pool2d(coverage, 5, 1, 2) * F.max_pool2d(reference[:, :1], 5, 1, 2)
    return 0.5 * _compute_weighted_mean(weight, (context - reference)[:, SUPERVISED_CONTEXT_CHANNELS:].abs())
