"""The published losses: FE-WRNet's hybrid loss, and the loss of each baseline."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from fewrnet.ml.models.loss_networks import Discriminator, VGGFeatures, compute_ssim
from fewrnet.ml.models.network import Prediction
from fewrnet.ml.models.wavelet import compute_swt
from fewrnet.ml.training.losses import Batch, Losses, compute_rms

# The loss weights of equations 13 to 16, under the paper's names.
LAMBDA_I = 10  # The mask, opacity and watermark maps.
LAMBDA_X1 = 15  # The unblended image.
LAMBDA_X = 35  # The fused image.
LAMBDA_H = 2.0  # The high-frequency wavelet bands.
LAMBDA_PER = 1e-2  # The VGG features.

MASK_LOSSES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {  # Each takes the logits and the target mask.
    "cross-entropy": F.binary_cross_entropy_with_logits,
    "l1": lambda logits, target: F.l1_loss(logits.sigmoid(), target),  # Equation 12.
}
DEFAULT_MASK_LOSS = "cross-entropy"


@dataclass(frozen=True)
class LossNetworks:
    """The auxiliary networks and settings that the published losses need."""

    discriminator: Discriminator
    vgg: VGGFeatures
    high_frequency_penalty: float
    mask_loss: str  # A key of `MASK_LOSSES`.

    def compute_feature_errors(self, image: Tensor, target: Tensor) -> list[Tensor]:
        """Return the difference between the VGG features of `image` and `target`, for each stage."""
        return [actual - expected for actual, expected in zip(self.vgg(image), self.vgg(target), strict=True)]

    def compute_adversarial_loss(self, fused: Tensor, batch: Batch) -> Tensor:
        """Return the generator's loss, which is low if the discriminator classifies `fused` as real."""
        return F.softplus(-self.discriminator(batch["marked"], fused)).mean()

    def compute_discriminator_loss(self, fused: Tensor, batch: Batch) -> Tensor:
        """Return the cross-entropy of classifying `fused` as generated and the clean image as real."""
        fake_loss = F.softplus(self.discriminator(batch["marked"], fused.detach())).mean()
        return fake_loss + self.compute_adversarial_loss(batch["clean"], batch)


def compute_wavelet_loss(error: Tensor, high_frequency_penalty: float) -> Tensor:
    """Return equation 13's loss. The transform is linear, so it is applied to the difference image `error`."""
    ll, details = compute_swt(error)
    return ll.abs().mean() + high_frequency_penalty * 3 * details.abs().mean()


def _compute_target_blend(batch: Batch) -> tuple[Tensor, Tensor]:
    """Return the target opacity and the target watermark color."""
    opacity = batch["opacity"][:, :1]
    return opacity, batch["mask"] * (1 - batch["shade"] / opacity.clamp(min=1e-3)).clamp(0, 1)


def _compute_weighted_l1(weight: Tensor, predicted: Tensor, target: Tensor) -> Tensor:
    return (weight * (predicted - target).abs()).mean() / (weight.mean() + 1e-4)


def compute_hybrid_losses(prediction: Prediction, batch: Batch, loss_networks: LossNetworks) -> Losses:
    """Return the generator's terms of equation 16, with the selected mask loss.

    The paper's L1 through a sigmoid has no gradient once the predicted mask is empty, so it cannot recover.
    """
    localization, (opacity, watermark), clean = prediction.localization, _compute_target_blend(batch), batch["clean"]
    # The terms are those of equations 12 (maps), 14 (unblended and fused) and 15 (perceptual).
    blend_error = batch["known"] * ((localization.watermark - watermark).abs() + (localization.opacity - opacity).abs())
    feature_errors = loss_networks.compute_feature_errors(prediction.fused, clean)
    mask_loss = MASK_LOSSES[loss_networks.mask_loss](localization.mask_logit, batch["mask"])
    return {
        "maps": LAMBDA_I * (mask_loss + blend_error.mean()),
        "unblended": LAMBDA_X1
        * compute_wavelet_loss(prediction.unblended - clean, loss_networks.high_frequency_penalty),
        "fused": LAMBDA_X * compute_wavelet_loss(prediction.fused - clean, loss_networks.high_frequency_penalty),
        "perceptual": LAMBDA_PER * torch.stack([compute_rms(error).mean() for error in feature_errors]).sum(),
        "adversarial": loss_networks.compute_adversarial_loss(prediction.fused, batch),
    }


def _compute_unet_losses(prediction: Prediction, batch: Batch, _: LossNetworks) -> Losses:
    return {
        "mask": LAMBDA_I * F.binary_cross_entropy_with_logits(prediction.localization.mask_logit, batch["mask"]),
        "fused": LAMBDA_X * F.l1_loss(prediction.fused, batch["clean"]),
    }


def _compute_wdnet_losses(prediction: Prediction, batch: Batch, loss_networks: LossNetworks) -> Losses:
    localization, (opacity, watermark), mask, clean = (
        prediction.localization,
        _compute_target_blend(batch),
        batch["mask"],
        batch["clean"],
    )
    mask_fraction, blend_weight = mask.mean((1, 2, 3), keepdim=True), mask * batch["known"]
    # The background gets at most three times the total weight of the mask.
    class_weight = mask + (1 - mask) * (3 * mask_fraction / (1 - mask_fraction + 1e-4)).clamp(max=1)
    feature_errors = loss_networks.compute_feature_errors(prediction.fused, clean)
    return {
        "mask": 50 * _compute_weighted_l1(class_weight, localization.mask_logit.sigmoid(), mask),
        "maps": 10
        * (
            _compute_weighted_l1(blend_weight, localization.watermark, watermark)
            + _compute_weighted_l1(blend_weight, localization.opacity, opacity)
        ),
        "unblended": 15 * _compute_weighted_l1(mask, prediction.unblended, clean),
        "fused": 35 * _compute_weighted_l1(mask, prediction.fused, clean),
        "perceptual": 1e-2 * torch.stack([error.square().mean() for error in feature_errors]).sum(),
        "adversarial": loss_networks.compute_adversarial_loss(prediction.fused, batch),
    }


def _compute_splitnet_losses(prediction: Prediction, batch: Batch, loss_networks: LossNetworks) -> Losses:
    localization, mask, clean = prediction.localization, batch["mask"], batch["clean"]
    predicted_mask, watermark, blend_weight = (
        localization.mask_logit.sigmoid(),
        _compute_target_blend(batch)[1],
        batch["known"],
    )
    stages = torch.cat([prediction.unblended, prediction.restored])
    masks, predicted_masks, targets = (tensor.repeat(2, 1, 1, 1) for tensor in (mask, predicted_mask, clean))
    composited = torch.lerp(targets, stages, masks)
    pixel_loss = (
        _compute_weighted_l1(masks, stages, targets)
        + F.l1_loss(stages * predicted_masks, targets * masks)
        + F.l1_loss(composited, targets)
    )
    return {
        "mask": F.binary_cross_entropy_with_logits(localization.mask_logit, mask),
        "maps": _compute_weighted_l1(mask * blend_weight, localization.watermark, watermark)
        + F.l1_loss(blend_weight * predicted_mask * localization.watermark, blend_weight * watermark),
        "fused": 4 * pixel_loss,
        "perceptual": 0.05
        * torch.stack(
            [error.abs().mean() for error in loss_networks.compute_feature_errors(composited, targets)]
        ).sum(),
        "structure": 0.3 * (1 - compute_ssim(composited, targets)),
    }


OBJECTIVES: dict[str, Callable[[Prediction, Batch, LossNetworks], Losses]] = {
    "fewrnet": compute_hybrid_losses,
    "unet": _compute_unet_losses,
    "wdnet": _compute_wdnet_losses,
    "splitnet": _compute_splitnet_losses,
}
