"""Validation metrics and a preview image for the EMA model."""

from collections import defaultdict
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from fewrnet.ml.datasets.samples import ArrayBatch
from fewrnet.ml.training.losses import compute_visible_error
from fewrnet.ml.training.trainers import Trainer

MAX_PREVIEW_CROPS = 24
FALSE_POSITIVE_PROBABILITY = 0.8
MAX_FALSE_POSITIVE_PIXELS = 20  # A clean page with more pixels above that probability is a false positive.


@torch.no_grad()
def validate_model(trainer: Trainer, batches: list[ArrayBatch], preview_path: Path | None = None) -> dict[str, float]:
    """Evaluate the trainer's EMA model.

    Args:
        trainer: The trainer whose EMA model is evaluated.
        batches: The validation batches.
        preview_path: If set, an image of marked, restored and clean crops and their masks is written there.
            If no restorer is trained, it shows pages and the detector's masks.

    Returns:
        The mean of each metric, under the name that it has in `log.jsonl`.
    """
    metrics: dict[str, list[Tensor]] = defaultdict(list)
    preview_rows: list[Tensor] = []
    for arrays in batches:
        batch = trainer.move_to_device(arrays)
        predictions, detection = trainer.predict_batch(trainer.ema_model, batch)
        for prefix, prediction in predictions.items():
            mean_squared_errors = compute_visible_error(prediction.fused, batch).square().mean((1, 2, 3))
            metrics[prefix + "psnr"] += -10 * mean_squared_errors.clamp(min=1e-6).log10()
            metrics[prefix + "iou"] += _compute_iou(prediction.localization.mask_logit, batch["mask"])
        if detection is not None:
            marked_count = trainer.batch_shape.marked_page_count
            marked_logits, clean_logits = detection.mask_logit[:marked_count], detection.mask_logit[marked_count:]
            metrics["view iou"] += _compute_iou(marked_logits, batch["view_mask"][:marked_count])
            pixel_counts = (clean_logits.sigmoid() > FALSE_POSITIVE_PROBABILITY).sum((1, 2, 3))
            metrics["false alarms"] += (pixel_counts > MAX_FALSE_POSITIVE_PIXELS).float()
        if predictions:
            mask = prediction.localization.mask_logit.sigmoid().expand_as(prediction.fused)
            rows = torch.cat([batch["marked"], prediction.fused, batch["clean"], mask], 3)
            preview_rows += rows[:: trainer.batch_shape.crops_per_page]
        elif detection is not None:
            mask = F.interpolate(detection.mask_logit.sigmoid(), scale_factor=2).expand_as(batch["view"])
            preview_rows += torch.cat([batch["view"], mask], 3)
    if preview_path:
        _write_preview(preview_rows[:MAX_PREVIEW_CROPS], preview_path)
    return {name: round(torch.stack(values).mean().item(), 4) for name, values in metrics.items() if values}


def _compute_iou(logits: Tensor, target: Tensor) -> Tensor:
    predicted, expected = logits > 0, target > 0
    return ((predicted & expected).sum((1, 2, 3)) + 1) / ((predicted | expected).sum((1, 2, 3)) + 1)


def _write_preview(rows: list[Tensor], path: Path) -> None:
    """Arrange `rows` in two columns, repeating the last one if their count is odd."""
    rows = rows + rows[-1:] * (len(rows) % 2)
    grid = torch.cat([torch.cat(rows[column::2], 1) for column in range(2)], 2)
    Image.fromarray((grid.clamp(0, 1) * 255).byte().permute(1, 2, 0).cpu().numpy()).save(path)
